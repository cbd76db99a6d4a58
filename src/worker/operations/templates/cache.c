#include "worker/operations/templates/cache.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "worker/common/times.h"
#include "worker/egress/boundary.h"
#include "worker/operations/snapshots.h"
#include "worker/runs/snapshots.h"

#include <stdio.h>

#define UNUSED_MS (7 * GB_DAY_MS)
#define SHARE 4 /* the cache takes at most a quarter of a tenant's snapshot_bytes */
#define ENTRIES_MAX 1000

#define UNHELD                                                                                     \
    "NOT EXISTS (SELECT 1 FROM template_builds WHERE snapshot = template_snapshots.name) AND "     \
    "NOT EXISTS (SELECT 1 FROM template_builds WHERE memory_snapshot = template_snapshots.name)"

typedef struct entry {
    const char *tenant_id, *build_id, *key;
    char name[GB_ID_SIZE];
    json_t *settings;
} entry;

static bool hold(gb_db *tx, const entry *self, gb_error *err)
{
    return gb_db_run(tx,
                     self->key
                         ? "UPDATE template_builds SET snapshot = $2 WHERE build_id = $1"
                         : "UPDATE template_builds SET memory_snapshot = $2 WHERE build_id = $1",
                     GB_VALUES(GB_SQL_TEXT(self->build_id), GB_SQL_TEXT(self->name)), NULL, err);
}

static bool use(gb_db *tx, void *context, gb_error *err)
{
    entry *self = context;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(tx,
                   "UPDATE template_snapshots SET used_at = $3 WHERE tenant_id = $1 AND "
                   "cache_key = $2 RETURNING name, settings",
                   GB_VALUES(GB_SQL_TEXT(self->tenant_id), GB_SQL_TEXT(self->key),
                             GB_SQL_NUMBER(gb_wall_ms())),
                   &rows, err))
        return false;
    if (!gb_rows_count(rows))
        return true;
    GB_SET_STRING(self->name, gb_rows_text(rows, 0, 0));
    self->settings = json_loads(gb_rows_text(rows, 0, 1), 0, NULL);
    return hold(tx, self, err);
}

bool gb_build_cache_find(gb_db *db, const char *tenant_id, const char *build_id, const char *key,
                         char snapshot[GB_ID_SIZE], json_t **settings, gb_error *err)
{
    entry self = {tenant_id, build_id, key, .settings = NULL};
    bool asked = gb_db_transact(db, build_id, GB_DB_ORDINARY, use, &self, err);
    json_auto_t *found = self.settings;
    if (!asked || !found)
        return asked;
    /* Its tenant may have deleted it like any other. */
    if (!gb_snapshot_find(db, tenant_id, self.name, NULL, NULL, err))
        return err->status == GB_NOT_FOUND;
    *settings = GB_TAKE(found);
    return gb_set_string(snapshot, GB_ID_SIZE, self.name);
}

static bool reserve(gb_db *tx, void *context, gb_error *err)
{
    const entry *self = context;
    return gb_db_run(
               tx, "INSERT INTO template_snapshots (name, tenant_id, used_at) VALUES ($1, $2, $3)",
               GB_VALUES(GB_SQL_TEXT(self->name), GB_SQL_TEXT(self->tenant_id),
                         GB_SQL_NUMBER(gb_wall_ms())),
               NULL, err) &&
           hold(tx, self, err);
}

static bool publish(gb_db *db, const entry *self, const json_t *settings, uint64_t size_bytes,
                    gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, settings);
    return gb_db_run(db,
                     "UPDATE template_snapshots SET cache_key = NULL WHERE tenant_id = $1 AND "
                     "cache_key = $2",
                     GB_VALUES(GB_SQL_TEXT(self->tenant_id), GB_SQL_TEXT(self->key)), NULL, err) &&
           gb_db_run(db,
                     "UPDATE template_snapshots SET cache_key = $2, settings = $3, size_bytes = $4 "
                     "WHERE name = $1",
                     GB_VALUES(GB_SQL_TEXT(self->name), GB_SQL_TEXT(self->key),
                               GB_SQL_TEXT(text.data), GB_SQL_NUMBER(size_bytes)),
                     NULL, err);
}

bool gb_build_cache_store(gb_worker *worker, const gb_caller *caller, const char *build_id,
                          const char *key, const json_t *settings, gb_error *err)
{
    entry self = {caller->principal->tenant_id, build_id, key, .settings = NULL};
    char id[GB_ID_SIZE];
    gb_new_id(id);
    snprintf(self.name, sizeof self.name, GB_TEMPLATE_SNAPSHOT_PREFIX "%.40s", id);
    json_auto_t *asked = json_pack("{s:s, s:b}", "name", self.name, "memory", !key);
    json_auto_t *taken = NULL;
    return gb_db_transact(worker->db, build_id, GB_DB_ORDINARY, reserve, &self, err) &&
           gb_snapshot_create(worker, caller, asked, &taken, err) &&
           publish(worker->db, &self, settings, gb_member_number(taken, "byte_count", 0), err);
}

static bool delete_one(gb_worker *worker, const char *tenant_id, const char *name, gb_error *err)
{
    gb_stored_snapshot snapshot;
    bool gone = gb_snapshot_find(worker->db, tenant_id, name, &snapshot, NULL, err)
                    ? gb_snapshot_delete(worker->snapshots, &snapshot, err)
                    : err->status == GB_NOT_FOUND;
    return gone && gb_db_run(worker->db, "DELETE FROM template_snapshots WHERE name = $1",
                             GB_VALUES(GB_SQL_TEXT(name)), NULL, err);
}

/* One of no size may still be being written, for a build that has been deleted meanwhile. */
static bool delete_left_over(gb_worker *worker, const char *tenant_id, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(worker->db,
                   "SELECT tenant_id, name FROM template_snapshots WHERE ($1 = '' OR "
                   "tenant_id = $1) AND cache_key IS NULL AND (size_bytes > 0 OR used_at < $2) "
                   "AND " UNHELD,
                   GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_NUMBER(gb_wall_ms() - GB_DAY_MS)),
                   &rows, err))
        return false;
    for (size_t i = 0; i < gb_rows_count(rows) && !worker->self.stopping; i++)
        if (!delete_one(worker, gb_rows_text(rows, i, 0), gb_rows_text(rows, i, 1), err))
            return false;
    return true;
}

bool gb_build_cache_trim(gb_worker *worker, const char *tenant_id, bool to_nothing, gb_error *err)
{
    uint64_t room = gb_boundary_quotas(worker->boundary, tenant_id).snapshot_bytes / SHARE;
    return gb_db_run(
               worker->db,
               "UPDATE template_snapshots SET cache_key = NULL WHERE name IN (SELECT name FROM "
               "(SELECT name, SUM(size_bytes) OVER latest AS bytes, COUNT(*) OVER latest AS "
               "entries FROM template_snapshots WHERE tenant_id = $1 AND cache_key IS NOT NULL "
               "AND " UNHELD " WINDOW latest AS (ORDER BY used_at DESC, name DESC)) AS totals "
               "WHERE bytes > CAST($2 AS BIGINT) OR entries > $3)",
               GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_NUMBER(to_nothing ? 0 : room),
                         GB_SQL_NUMBER(ENTRIES_MAX)),
               NULL, err) &&
           delete_left_over(worker, tenant_id, err);
}

bool gb_build_cache_sweep(gb_worker *worker, gb_error *err)
{
    return gb_db_run(worker->db,
                     "UPDATE template_snapshots SET cache_key = NULL WHERE cache_key IS NOT NULL "
                     "AND used_at < $1",
                     GB_VALUES(GB_SQL_NUMBER(gb_wall_ms() - UNUSED_MS)), NULL, err) &&
           delete_left_over(worker, "", err);
}
