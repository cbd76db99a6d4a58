#include "db/migrate.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define SECTION "\n-- Only for "

const gb_migration gb_db_schema[] = {
#include "schema.inc"
    {0},
};

static bool refuse_newer(const gb_migration *schema, const gb_rows *applied, gb_error *err)
{
    for (size_t row = 0; row < gb_rows_count(applied); row++) {
        int64_t version = gb_rows_number(applied, row, 0);
        const gb_migration *known = schema;
        while (known->version && known->version != version)
            known++;
        if (!known->version)
            return GB_FAIL(err, GB_CONFIGURATION,
                           "the database has schema version %" PRId64 ", from a newer Glovebox: "
                           "upgrade, or restore the backup made before that migration",
                           version);
    }
    return true;
}

static bool is_applied(const gb_migration *step, const gb_rows *applied)
{
    for (size_t row = 0; row < gb_rows_count(applied); row++)
        if (gb_rows_number(applied, row, 0) == step->version)
            return true;
    return false;
}

static bool back_up(const gb_db_driver *driver, gb_db_connection *connection, int64_t version,
                    gb_error *err)
{
    GB_AUTO_FREE char *label = gb_format("before_%04" PRId64, version);
    if (!driver->back_up(connection, label, err))
        return GB_WRAP(err, "the database was not migrated, because its backup failed");
    GB_LOG(GB_INFO, "database.migrating", GB_TEXT("backup", label));
    return true;
}

static char *in_dialect(const gb_db_driver *driver, const char *sql)
{
    gb_buffer kept = {0};
    for (bool applies = true; sql;) {
        const char *next = strstr(sql, SECTION);
        if (applies)
            gb_buffer_append(&kept, sql, next ? (size_t)(next - sql) + 1 : strlen(sql));
        applies = next && gb_starts_with(next + strlen(SECTION), driver->name);
        sql = next ? next + 1 : NULL;
    }
    return gb_buffer_take(&kept);
}

bool gb_db_migrate(const gb_db_driver *driver, gb_db_connection *connection,
                   const gb_migration *schema, gb_error *err)
{
    GB_AUTO(gb_rows) *applied = gb_rows_new();
    if (!driver->script(connection,
                        "CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)",
                        err) ||
        !driver->run(connection, "SELECT version FROM schema_versions", NULL, applied, err) ||
        !refuse_newer(schema, applied, err))
        return false;
    bool needs_backup = gb_rows_count(applied) > 0;
    for (const gb_migration *step = schema; step->version; step++) {
        if (is_applied(step, applied))
            continue;
        if (needs_backup && !back_up(driver, connection, step->version, err))
            return false;
        needs_backup = false;
        GB_AUTO_FREE char *sql = in_dialect(driver, step->sql);
        if (!driver->script(connection, sql, err) ||
            !driver->run(connection, "INSERT INTO schema_versions VALUES ($1)",
                         GB_VALUES(GB_SQL_NUMBER(step->version)), NULL, err))
            return GB_WRAP(err, "cannot migrate the database to version %" PRId64, step->version);
    }
    return true;
}
