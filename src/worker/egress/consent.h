/* The two yeses that a call needs to reach the network: the operator's list, and the policy of the
 * call's class, which may leave it to a person. Neither yes can stand in for the other. */
#ifndef GB_WORKER_EGRESS_CONSENT_H
#define GB_WORKER_EGRESS_CONSENT_H

#include "worker/egress/approvals.h"
#include "worker/runs/leases.h"

/* A row for the arguments of each tool that can need an approval. */
#define GB_APPROVAL_ID_FIELD                                                                       \
    {                                                                                              \
        "approval_id", GB_STRING,                                                                  \
            .about = "From an approval_required error, when repeating that call unchanged.",       \
            .optional = true, .audited = true, .maximum = GB_ID_SIZE - 1                           \
    }

/* Start it with `grant` and `in_sandbox`, and all else zero. */
typedef struct gb_consent {
    unsigned grant;   /* gb_grant bits; none needs no consent */
    bool in_sandbox;  /* it keeps its first lists, and gets the run's grant too */
    const char *host; /* that the call is for, if it names one; else NULL */
    uint16_t port;
    char approval_id[GB_ID_SIZE]; /* empty if none was needed */
    gb_destination_list approved;
    json_t *credentials; /* the names that the broker may add, as an array; or NULL */
    bool is_the_runs;    /* it is exactly what the whole run holds, so it may outlast the call */
    bool spent;
} gb_consent;

#define GB_AUTO_CONSENT GB_CLEANUP(gb_consent_release) gb_consent

/* Fails with GB_POLICY_DENIED, or with GB_APPROVAL_REQUIRED and the caller's details "approval_id"
 * and "destinations". If the run has approval_hold_seconds, it first waits that long for the
 * approval. It uses nothing up and leaves the run alone. */
bool gb_consent_seek(gb_run_call *call, const json_t *arguments, gb_consent *consent,
                     gb_error *err);

/* For just before the call acts: uses the approval up, if it still covers the lists. */
bool gb_consent_spend(gb_run_call *call, gb_consent *consent, gb_error *err);

/* Gives the approval back, if a command's `failure` shows that it never started. */
void gb_consent_refund(gb_run_call *call, gb_consent *consent, gb_status failure);
void gb_consent_release(gb_consent *consent);

/* Suspends the run of a call that has ended with GB_APPROVAL_REQUIRED, and adds that to `err`. It
 * is a step apart, for a caller that can hold the call until the approval is decided. */
void gb_consent_suspend(const gb_leases *leases, const gb_run *run, gb_error *err);

/* Refuses a new run's own grant if no command could have it. */
bool gb_consent_check_run(const gb_egress_config *settings, unsigned grant, gb_error *err);

/* Approval of whole classes for a new run. The first reads an array of their names, which may be
 * NULL, and checks that the principal may give it. The second records it. */
bool gb_consent_read_classes(const gb_principal *principal, const json_t *names, unsigned *grant,
                             gb_error *err);
bool gb_consent_approve_run(gb_db *db, const gb_principal *principal, const gb_run *run,
                            unsigned grant, gb_error *err);

#endif
