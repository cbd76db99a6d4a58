/* How much each tenant holds in the database. Reading a figure costs the same at any size. */
#ifndef GB_DB_USAGE_H
#define GB_DB_USAGE_H

#include "db/db.h"

typedef enum gb_tenant_figure {
    GB_TENANT_ACTIVE_RUNS,
    GB_TENANT_UNFINISHED_RUNS, /* active or suspended */
    GB_TENANT_TRAIL_BYTES, /* calls, egress decisions, approvals and runs: tenants.audit_bytes */
    GB_TENANT_ARTIFACTS,
    GB_TENANT_REPLAY_BYTES, /* the bridge's records */
} gb_tenant_figure;

/* A NULL tenant stands for all together. `db` may be a transaction. */
bool gb_tenant_usage(gb_db *db, const char *tenant_id, gb_tenant_figure figure, uint64_t *amount,
                     gb_error *err);

/* Rows of a tenant and its amount. */
bool gb_tenant_usages(gb_db *db, gb_tenant_figure figure, gb_rows **rows, gb_error *err);

/* Ends an INSERT ... SELECT, which then stores nothing if the tenant's trail is full. */
#define GB_UNLESS_TRAIL_IS_FULL(tenant)                                                            \
    " WHERE NOT EXISTS (SELECT 1 FROM full_trails WHERE tenant_id = " tenant ")"

/* Runs such a statement, which ends in RETURNING. GB_QUOTA_EXCEEDED if it stored nothing. */
bool gb_trail_insert(gb_db *db, const char *sql, const gb_value *values, gb_error *err);

#endif
