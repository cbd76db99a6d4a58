/* Destinations as JSON, the form in which they are stored and shown to whoever approves. */
#ifndef GB_WORKER_EGRESS_DESTINATIONS_H
#define GB_WORKER_EGRESS_DESTINATIONS_H

#include "egress/policy.h"
#include "worker/common/schema.h"

extern const gb_field gb_destination_field; /* {"host", "port"} */

json_t *gb_destinations_to_json(const gb_destination_list *list);
gb_destination_list gb_destinations_from_json(const json_t *array);

/* What each grant opens, as text for free(), and back. Text that is NULL opens nothing. */
char *gb_policy_to_text(const gb_egress_policy *policy);
gb_egress_policy gb_policy_from_text(const char *text);

#endif
