/* Keeps each tenant's trail within tenants.audit_bytes. The oldest records make room, and the log
 * says so. Those of the last day never do, so a tenant cannot flush out what it has just done: its
 * trail is marked full, which refuses its new calls and runs. */
#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "db/usage.h"
#include "worker/common/batches.h"
#include "worker/common/times.h"
#include "worker/egress/boundary.h"
#include "worker/egress/journal.h"
#include "worker/runs/retention.h"
#include "worker/sweep.h"

#include <string.h>

#define PROTECTED_DAYS 1

/* $1 is the tenant. $2 is a time, $3 the same as an id, and $4 as the id of a decision. */
#define DELETE_OLDEST(table, id, condition)                                                        \
    "DELETE FROM " table " WHERE " id " IN (SELECT " id " FROM " table                             \
    " WHERE tenant_id = $1 AND " condition " ORDER BY " id GB_BATCH ") RETURNING 1"

static const char *const deletions[] = {
    DELETE_OLDEST("egress_decisions", "decision_id", "decision_id < $4"),
    DELETE_OLDEST("audit", "call_id", "call_id < $3"),
    DELETE_OLDEST("approvals", "approval_id", "approval_id < $3 AND expires_at < $2"),
    gb_runs_delete_oldest_sql,
};

static const gb_metric trimmed = {"glovebox_audit_trimmed_total", GB_COUNTER,
                                  "Records deleted early, for tenants.audit_bytes.", "tenant"};

typedef struct trail {
    const char *tenant_id;
    uint64_t bytes, cap;
    bool marked_full;
} trail;

/* It goes a tenth below the cap, so that the log has one record for many calls. */
static bool needs_room(const gb_worker *worker, const trail *one)
{
    return one->bytes > one->cap - one->cap / 10 && !worker->self.stopping;
}

static bool trim_before(gb_worker *worker, trail *one, int64_t cutoff_ms, gb_error *err)
{
    char decision_id[GB_ID_SIZE];
    gb_journal_id_at(cutoff_ms, decision_id);
    GB_AUTO_FREE char *id = gb_format("%.8s-%s", decision_id, decision_id + 8);
    const gb_value *values = GB_VALUES(GB_SQL_TEXT(one->tenant_id), GB_SQL_NUMBER(cutoff_ms),
                                       GB_SQL_TEXT(id), GB_SQL_TEXT(decision_id));
    size_t count = 0;
    bool good = true;
    for (size_t i = 0; good && i < GB_COUNT(deletions) && needs_room(worker, one);) {
        GB_AUTO(gb_rows) *rows = NULL;
        good = gb_db_run(worker->db, deletions[i], values, &rows, err) &&
               gb_tenant_usage(worker->db, one->tenant_id, GB_TENANT_TRAIL_BYTES, &one->bytes, err);
        if (rows && gb_rows_count(rows))
            count += gb_rows_count(rows);
        else
            i++;
    }
    if (count) {
        GB_LOG(GB_WARNING, "audit.trimmed", GB_TEXT("tenant", one->tenant_id),
               GB_NUMBER("records", count), GB_NUMBER("before_ms", cutoff_ms));
        gb_metric_add(worker->metrics, &trimmed, one->tenant_id, (double)count);
    }
    return good;
}

static bool mark(gb_db *db, const trail *one, bool full, gb_error *err)
{
    if (!gb_db_run(db,
                   full ? "INSERT INTO full_trails VALUES ($1) ON CONFLICT DO NOTHING"
                        : "DELETE FROM full_trails WHERE tenant_id = $1",
                   GB_VALUES(GB_SQL_TEXT(one->tenant_id)), NULL, err))
        return false;
    GB_LOG(full ? GB_WARNING : GB_INFO, full ? "audit.full" : "audit.has_room",
           GB_TEXT("tenant", one->tenant_id), GB_NUMBER("bytes", one->bytes));
    return true;
}

/* By age, so that the tables lose the same days. A full trail has lost all the older ones. */
static bool trim(gb_worker *worker, trail *one, gb_error *err)
{
    GB_DB_FOR(one->tenant_id);
    int64_t days = one->marked_full ? 0 : (int64_t)worker->config->worker.audit_retention_days;
    for (days = GB_MAX(days, PROTECTED_DAYS); days >= PROTECTED_DAYS && needs_room(worker, one);
         days -= 1 + days / 32)
        if (!trim_before(worker, one, gb_wall_ms() - days * GB_DAY_MS, err))
            return false;
    return true;
}

static bool is_listed(const gb_rows *tenants, const char *tenant_id)
{
    for (size_t row = 0; row < gb_rows_count(tenants); row++)
        if (strcmp(gb_rows_text(tenants, row, 0), tenant_id) == 0)
            return true;
    return false;
}

static bool run(gb_worker *worker, gb_error *err)
{
    GB_AUTO(gb_rows) *sizes = NULL;
    GB_AUTO(gb_rows) *marked = NULL;
    if (!gb_tenant_usages(worker->db, GB_TENANT_TRAIL_BYTES, &sizes, err) ||
        !gb_db_run(worker->db, "SELECT tenant_id FROM full_trails", NULL, &marked, err))
        return false;
    for (size_t row = 0; row < gb_rows_count(sizes); row++) {
        const char *tenant_id = gb_rows_text(sizes, row, 0);
        trail one = {tenant_id, (uint64_t)GB_MAX(gb_rows_number(sizes, row, 1), 0),
                     gb_boundary_quotas(worker->boundary, tenant_id).audit_bytes,
                     is_listed(marked, tenant_id)};
        if (one.bytes > one.cap && !trim(worker, &one, err))
            return false;
        bool full = one.bytes > one.cap;
        if (full != one.marked_full && !worker->self.stopping && !mark(worker->db, &one, full, err))
            return false;
    }
    return true;
}

const gb_sweep gb_sweep_trail = {"trail", 1000, run, GB_EVERYWHERE};
