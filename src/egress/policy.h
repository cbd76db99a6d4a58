/* Egress policies as values: comparing, copying, and what a grant opens. The executor calls this
 * on specs that it does not trust. */
#ifndef GB_EGRESS_POLICY_H
#define GB_EGRESS_POLICY_H

#include "base/memory.h"

#include <glovebox/egress.h>

/* In each list. A host with two ports is two entries. */
#define GB_DESTINATIONS_MAX 256

#define GB_AUTO_POLICY GB_CLEANUP(gb_egress_policy_release) gb_egress_policy
#define GB_AUTO_DESTINATIONS GB_CLEANUP(gb_destination_list_release) gb_destination_list

/* Whether `asked` is well formed and opens nothing that `allowed` does not, list by list. Fails
 * with GB_EXECUTION_REJECTED, naming the host. */
bool gb_egress_policy_within(const gb_egress_policy *asked, const gb_egress_policy *allowed,
                             gb_error *err);

/* A deep copy, for gb_egress_policy_release, which leaves a policy that denies everything. */
gb_egress_policy gb_egress_policy_copy(const gb_egress_policy *policy);
void gb_egress_policy_release(gb_egress_policy *policy);

/* The destinations that the gb_grant bits open, each once: none unless the mode is allowlist. The
 * list is for gb_destination_list_release. */
gb_destination_list gb_egress_granted(const gb_egress_policy *policy, unsigned grant);

/* For a list that owns its items. All zero is empty. Adding an entry again changes nothing. */
void gb_destination_list_add(gb_destination_list *list, const gb_destination *destination);
void gb_destination_list_release(gb_destination_list *list);

/* Whether an entry covers `host`, from gb_host_read or gb_pattern_read. Port 0 stands for any. */
bool gb_destination_list_covers(const gb_destination_list *list, const char *host, uint16_t port);

#endif
