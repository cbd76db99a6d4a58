#include "db/usage.h"

#include "base/error.h"

#define OF_KIND " FROM tenant_usage WHERE kind = $1"

static const char *const kinds[] = {
    [GB_TENANT_ACTIVE_RUNS] = "active_runs",   [GB_TENANT_UNFINISHED_RUNS] = "unfinished_runs",
    [GB_TENANT_TRAIL_BYTES] = "trail_bytes",   [GB_TENANT_ARTIFACTS] = "artifacts",
    [GB_TENANT_REPLAY_BYTES] = "replay_bytes",
};

bool gb_tenant_usage(gb_db *db, const char *tenant_id, gb_tenant_figure figure, uint64_t *amount,
                     gb_error *err)
{
    GB_DB_FOR(tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   tenant_id ? "SELECT SUM(amount)" OF_KIND " AND tenant_id = $2"
                             : "SELECT SUM(amount)" OF_KIND,
                   GB_VALUES(GB_SQL_TEXT(kinds[figure]), GB_SQL_TEXT(tenant_id)), &rows, err))
        return false;
    *amount = (uint64_t)GB_MAX(gb_rows_number(rows, 0, 0), 0);
    return true;
}

bool gb_tenant_usages(gb_db *db, gb_tenant_figure figure, gb_rows **rows, gb_error *err)
{
    return gb_db_run(db, "SELECT tenant_id, SUM(amount)" OF_KIND " GROUP BY tenant_id",
                     GB_VALUES(GB_SQL_TEXT(kinds[figure])), rows, err);
}

bool gb_trail_insert(gb_db *db, const char *sql, const gb_value *values, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(db, sql, values, &rows, err) &&
           (gb_rows_count(rows) > 0 ||
            GB_FAIL(err, GB_QUOTA_EXCEEDED,
                    "the tenant's audit trail of the last day fills tenants.audit_bytes: wait for "
                    "its records to be a day old, or ask the operator to raise that"));
}
