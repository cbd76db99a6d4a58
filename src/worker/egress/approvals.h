/* Approvals, as the database holds them. One is for a single call: it binds the tenant, the run,
 * the tool, the arguments and the destinations, is used once, and expires. If the run holds a
 * grant, the approval says so, and once used it stands for that grant until the run ends. Each
 * change is one statement that names the state it expects, so two that race cannot both win. */
#ifndef GB_WORKER_EGRESS_APPROVALS_H
#define GB_WORKER_EGRESS_APPROVALS_H

#include "worker/calls/call.h"
#include "worker/common/page.h"
#include "worker/egress/destinations.h"

/* Another worker may take a decision, so whoever waits for one asks the database this often. */
#define GB_APPROVAL_CHECK_MS 200

typedef enum gb_approval_state {
    GB_APPROVAL_PENDING,
    GB_APPROVAL_APPROVED,
    GB_APPROVAL_DENIED,
    GB_APPROVAL_USED,
    GB_APPROVAL_EXPIRED, /* follows from the time, and is stored only later */
} gb_approval_state;

extern const char *const gb_approval_state_names[]; /* ends in NULL */
extern const gb_field gb_approval_fields[];

/* The call that an approval is for. */
typedef struct gb_approval_subject {
    const gb_run_call *call;
    char arguments_sha256[GB_SHA256_SIZE];
    unsigned grant;            /* the gb_grant bits that need it */
    unsigned run_grant;        /* those of them that the whole run holds */
    const json_t *credentials; /* the names that it lends: its own and the run's; or NULL */
} gb_approval_subject;

/* Gives the id of a pending approval, which is new unless the same one is waiting already. */
bool gb_approval_request(const gb_approval_subject *subject,
                         const gb_destination_list *destinations, uint64_t lifetime_seconds,
                         char id[GB_ID_SIZE], gb_error *err);

/* GB_POLICY_DENIED unless `id` is an approval of this subject. Release `destinations`. */
bool gb_approval_find(const gb_approval_subject *subject, const char *id, gb_approval_state *state,
                      gb_destination_list *destinations, gb_error *err);

/* The bits of the run's own grant for which a used approval covers all that `lists` opens. */
bool gb_approvals_find_standing(gb_db *db, const gb_run *run, const gb_egress_policy *lists,
                                unsigned *grant, gb_error *err);

/* Whether it is no longer pending. False too if the database does not answer. */
bool gb_approval_is_settled(gb_db *db, const char *id);

/* `moved` says whether it was in state `from`, and had not expired. */
bool gb_approval_move(gb_db *db, const char *id, gb_approval_state from, gb_approval_state to,
                      bool *moved, gb_error *err);

/* Approves or denies, and gives the approval in the shape of gb_approval_fields. Saying the same
 * again does no harm, and one that is approved can be denied until it is used. */
bool gb_approval_decide(gb_db *db, const gb_principal *principal, const char *id,
                        gb_approval_state verdict, json_t **approval, gb_error *err);

/* Starts a page of the approvals that the principal may see. `state` may be NULL. */
gb_page gb_approvals_page(const gb_principal *principal, const char *state);

#endif
