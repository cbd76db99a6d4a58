#include "worker/common/quotas.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define UNREAD_MIB_MAX 32
#define UNREAD_BYTES_MAX ((uint64_t)UNREAD_MIB_MAX << 20)
#define SMALL_REPLY_BYTES (16 * 1024) /* never has to be hurried */
#define SLOT_WAIT_SECONDS 30

static const gb_metric refusals = {"glovebox_tenant_refusals_total", GB_COUNTER,
                                   "Requests that a limit on their tenant refused.", "limit"};

typedef struct rate {
    uint64_t per_second, burst;
} rate;

static const rate record_rates[GB_RECORD_KINDS] = {
    [GB_RECORD_LOGGED_FAILURE] = {20, 5000},
    [GB_RECORD_LOGGED_REFUSAL] = {1, 100},
    [GB_RECORD_AUDITED_REFUSAL] = {1, 100},
    [GB_RECORD_WRONG_UPLOAD_URL] = {1, 100},
};

static const struct {
    unsigned slots;
    const char *limit, *phrase;
} works[GB_WORK_KINDS] = {
    [GB_WORK_START] = {4, "starts", "runs being started"},
    [GB_WORK_PAGE] = {2, "pages", "listings being made"},
    [GB_WORK_READ] = {8, "reads", "files and artifacts being read"},
    [GB_WORK_TRANSFER] = {64, "transfers", "artifacts being uploaded or downloaded"},
    [GB_WORK_JSON] = {1, "large_json", "large body being parsed"},
};

/* It counts what was spent, so that it starts full and a new burst applies at once. */
typedef struct bucket {
    double spent;
    int64_t at_ms;
} bucket;

/* Only an operator can add a tenant, so these are kept until the worker stops. */
typedef struct tenant {
    char id[GB_ID_SIZE]; /* first, so that an id is a key */
    bucket requests, runs, records[GB_RECORD_KINDS];
    sem_t slots[GB_WORK_KINDS];
    _Atomic uint64_t unread_bytes;
} tenant;

struct gb_quotas {
    gb_metrics *metrics;
    pthread_mutex_t lock; /* of the tree and the buckets */
    void *tenants;
};

gb_quotas *gb_quotas_new(gb_metrics *metrics)
{
    gb_quotas *quotas = gb_alloc(sizeof *quotas);
    *quotas = (gb_quotas){metrics, .lock = PTHREAD_MUTEX_INITIALIZER};
    return quotas;
}

void gb_quotas_free(gb_quotas *quotas)
{
    if (quotas)
        tdestroy(quotas->tenants, free);
    free(quotas);
}

static int compare_ids(const void *one, const void *other)
{
    return strcmp(one, other);
}

static tenant *tenant_named(gb_quotas *quotas, const char *id)
{
    GB_LOCKED(&quotas->lock);
    tenant **found = (tenant **)tfind(id, &quotas->tenants, compare_ids);
    if (found)
        return *found;
    tenant *made = gb_alloc(sizeof *made);
    GB_SET_STRING(made->id, id);
    for (size_t i = 0; i < GB_WORK_KINDS; i++)
        sem_init(&made->slots[i], false, works[i].slots);
    if (!tsearch(made, &quotas->tenants, compare_ids))
        abort(); /* out of memory */
    return made;
}

/* One token is enough to be let in, and more than there are leaves a debt. So a batch that is
 * larger than the burst is not refused for ever. */
static bool take(gb_quotas *quotas, bucket *from, rate allowed, size_t count)
{
    GB_LOCKED(&quotas->lock);
    int64_t now_ms = gb_now_ms();
    double regained = (double)(now_ms - from->at_ms) * (double)allowed.per_second / 1000;
    *from = (bucket){GB_MAX(from->spent - regained, 0), now_ms};
    if (from->spent + 1 > (double)allowed.burst)
        return false;
    from->spent += (double)count;
    return true;
}

bool gb_quotas_count_refusal(gb_quotas *quotas, const char *limit)
{
    gb_metric_add(quotas->metrics, &refusals, limit, 1);
    return false;
}

static bool check_unread(gb_quotas *quotas, const tenant *who, gb_error *err)
{
    if (who->unread_bytes < UNREAD_BYTES_MAX)
        return true;
    gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                 "the tenant has %d MiB of unread replies, which is the limit: read them or close "
                 "their connections, then try again",
                 UNREAD_MIB_MAX);
    return gb_quotas_count_refusal(quotas, "unread_replies");
}

static bool refuse_rate(gb_quotas *quotas, const char *things, const char *limit, rate allowed,
                        gb_error *err)
{
    gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                 "the tenant is over %" PRIu64 " %s a second, which is tenants.%s, and has used "
                 "its burst of %" PRIu64 ": try again in a second",
                 allowed.per_second, things, limit, allowed.burst);
    return gb_quotas_count_refusal(quotas, limit);
}

bool gb_quotas_admit_requests(gb_quotas *quotas, const char *tenant_id,
                              const gb_tenant_quotas *limits, size_t count, gb_error *err)
{
    tenant *who = tenant_named(quotas, tenant_id);
    rate allowed = {limits->requests_per_second, limits->request_burst};
    return check_unread(quotas, who, err) &&
           (take(quotas, &who->requests, allowed, count) ||
            refuse_rate(quotas, "requests", "requests_per_second", allowed, err));
}

bool gb_quotas_admit_run(gb_quotas *quotas, const char *tenant_id, const gb_tenant_quotas *limits,
                         gb_error *err)
{
    rate allowed = {limits->runs_per_second, limits->run_burst};
    return take(quotas, &tenant_named(quotas, tenant_id)->runs, allowed, 1) ||
           refuse_rate(quotas, "new runs", "runs_per_second", allowed, err);
}

bool gb_quotas_take_record(gb_quotas *quotas, const char *tenant_id, gb_record_kind kind)
{
    return take(quotas, &tenant_named(quotas, tenant_id)->records[kind], record_rates[kind], 1);
}

bool gb_quotas_has_record(gb_quotas *quotas, const char *tenant_id, gb_record_kind kind)
{
    return take(quotas, &tenant_named(quotas, tenant_id)->records[kind], record_rates[kind], 0);
}

static bool await_slot(sem_t *slots, const gb_cancel *cancel)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int step = cancel ? 1 : SLOT_WAIT_SECONDS;
    for (int waited = 0; waited < SLOT_WAIT_SECONDS; waited += step) {
        until.tv_sec += step;
        if (TEMP_FAILURE_RETRY(sem_clockwait(slots, CLOCK_MONOTONIC, &until)) == 0)
            return true;
        if (cancel && gb_cancel_fired(cancel))
            break;
    }
    return false;
}

bool gb_quotas_take_slot(gb_quotas *quotas, const char *tenant_id, gb_work work,
                         const gb_cancel *cancel, gb_slot *slot, gb_error *err)
{
    tenant *who = tenant_named(quotas, tenant_id);
    if (!await_slot(&who->slots[work], cancel)) {
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "the tenant has %u %s, which is the limit: wait for one to end",
                     works[work].slots, works[work].phrase);
        return gb_quotas_count_refusal(quotas, works[work].limit);
    }
    int left = 0;
    sem_getvalue(&who->slots[work], &left);
    *slot = (gb_slot){&who->slots[work], works[work].slots - (unsigned)left};
    /* Those that went ahead may have filled the room that there was when this one came. */
    return check_unread(quotas, who, err);
}

void gb_slot_release(gb_slot *slot)
{
    if (slot->taken_from)
        sem_post(GB_TAKE(slot->taken_from));
}

bool gb_quotas_hold_reply(gb_quotas *quotas, const char *tenant_id, uint64_t bytes,
                          gb_unread *unread)
{
    gb_unread_release(unread);
    if (bytes <= SMALL_REPLY_BYTES)
        return true;
    *unread = (gb_unread){&tenant_named(quotas, tenant_id)->unread_bytes, bytes};
    return atomic_fetch_add(unread->total, bytes) < 2 * UNREAD_BYTES_MAX;
}

void gb_unread_release(gb_unread *unread)
{
    if (unread->total)
        *GB_TAKE(unread->total) -= unread->bytes;
}
