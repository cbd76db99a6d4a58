/* What each tenant is taking of this worker: its rates, its turns at costly work, and the memory of
 * its unread replies. Every refusal is a GB_EXECUTION_UNAVAILABLE, which clients retry, and is
 * counted. Safe with threads. */
#ifndef GB_WORKER_COMMON_QUOTAS_H
#define GB_WORKER_COMMON_QUOTAS_H

#include "config/sections/tenants.h"
#include "worker/common/metrics.h"

#include <glovebox/execution.h>
#include <semaphore.h>

typedef struct gb_quotas gb_quotas;

gb_quotas *gb_quotas_new(gb_metrics *metrics);
void gb_quotas_free(gb_quotas *quotas);

/* Counts a refusal by a limit that is kept elsewhere. Always false. */
bool gb_quotas_count_refusal(gb_quotas *quotas, const char *limit);

/* Each takes from the tenant's token bucket. The first also refuses a tenant that has left too much
 * unread. */
bool gb_quotas_admit_requests(gb_quotas *quotas, const char *tenant_id,
                              const gb_tenant_quotas *limits, size_t count, gb_error *err);
bool gb_quotas_admit_run(gb_quotas *quotas, const char *tenant_id, const gb_tenant_quotas *limits,
                         gb_error *err);

typedef enum gb_record_kind {
    GB_RECORD_LOGGED_FAILURE, /* a request that was the caller's fault */
    GB_RECORD_LOGGED_REFUSAL, /* one that may be tried again */
    GB_RECORD_AUDITED_REFUSAL,
    GB_RECORD_WRONG_UPLOAD_URL, /* a guess at the signature of a template's upload */
    GB_RECORD_KINDS,
} gb_record_kind;

/* The first is false while the tenant causes such records too fast for all to be written. The
 * second says so without using one up. The tenant is empty for callers with no token. */
bool gb_quotas_take_record(gb_quotas *quotas, const char *tenant_id, gb_record_kind kind);
bool gb_quotas_has_record(gb_quotas *quotas, const char *tenant_id, gb_record_kind kind);

/* Work that takes much memory, processor or database. A tenant does a few of each at a time. */
typedef enum gb_work {
    GB_WORK_START,    /* storing a new run */
    GB_WORK_PAGE,     /* making a page of a listing */
    GB_WORK_READ,     /* reading a file or an artifact into memory */
    GB_WORK_TRANSFER, /* an artifact's upload or download */
    GB_WORK_JSON,     /* parsing a large body, or writing out the arguments of a refused call */
    GB_WORK_KINDS,
} gb_work;

/* Zero holds nothing. */
typedef struct gb_slot {
    sem_t *taken_from;
    unsigned in_use; /* the tenant's slots of this kind when it was taken, with itself */
} gb_slot;

#define GB_AUTO_SLOT GB_CLEANUP(gb_slot_release) gb_slot

/* Waits for a slot, for a limited time and until `cancel`, which may be NULL, fires. */
bool gb_quotas_take_slot(gb_quotas *quotas, const char *tenant_id, gb_work work,
                         const gb_cancel *cancel, gb_slot *slot, gb_error *err);
void gb_slot_release(gb_slot *slot);

/* Counts a reply until its client has taken it. Zero holds nothing. */
typedef struct gb_unread {
    _Atomic uint64_t *total;
    uint64_t bytes;
} gb_unread;

/* How long a client may stall a reply for which gb_quotas_hold_reply gave false. */
#define GB_EXCESS_REPLY_MS 2000

/* The work is done by now, so this cannot refuse. False if the tenant is far over its limit. */
bool gb_quotas_hold_reply(gb_quotas *quotas, const char *tenant_id, uint64_t bytes,
                          gb_unread *unread);
void gb_unread_release(gb_unread *unread);

#endif
