#include "base/error.h"
#include "base/text.h"
#include "db/migrate.h"
#include "db/pool.h"

#include <string.h>

struct gb_db {
    const gb_db_driver *driver;
    gb_db_pool *listers, *readers, *writers;
    /* Only in a transaction. */
    gb_db_connection *connection;
    gb_error *failure;
};

static _Thread_local gb_db_client client;

gb_db_client gb_db_client_enter(const char *name, bool urgent)
{
    gb_db_client outer = client;
    client = (gb_db_client){name ? name : outer.name, urgent || outer.urgent};
    return outer;
}

void gb_db_client_restore(const gb_db_client *outer)
{
    client = *outer;
}

size_t gb_values_count(const gb_value *values)
{
    size_t count = 0;
    while (values && values[count].kind != GB_VALUE_END)
        count++;
    return count;
}

/* SQLite would store what PostgreSQL refuses. */
static bool check_values(const gb_value *values, gb_error *err)
{
    for (; values && values->kind != GB_VALUE_END; values++)
        if (values->text && !gb_is_utf8(values->text, strlen(values->text)))
            return GB_FAIL(err, GB_BAD_REQUEST, "text must be valid UTF-8");
    return true;
}

/* PostgreSQL gives a transaction up at its first failure, so both drivers do. */
static bool is_sound(const gb_db *tx, gb_error *err)
{
    if (tx->failure->status == GB_OK)
        return true;
    *err = *tx->failure;
    return false;
}

static bool run_inside(gb_db *tx, const char *sql, const gb_value *values, gb_rows *rows,
                       gb_error *err)
{
    if (tx->failure->status == GB_OK)
        tx->driver->run(tx->connection, sql, values, rows, tx->failure);
    return is_sound(tx, err);
}

static bool run_alone(gb_db *db, const char *sql, const gb_value *values, gb_rows *rows,
                      gb_error *err)
{
    gb_db_pool *pool = gb_starts_with(sql, "SELECT") ? db->readers : db->writers;
    gb_db_loan loan = {.client = client};
    if (!gb_db_pool_take(pool, &loan, err))
        return false;
    bool ran = db->driver->run(loan.connection, sql, values, rows, err);
    gb_db_pool_give(pool, &loan);
    return ran;
}

bool gb_db_run(gb_db *db, const char *sql, const gb_value *values, gb_rows **rows, gb_error *err)
{
    GB_AUTO(gb_rows) *found = rows ? gb_rows_new() : NULL;
    if (!check_values(values, err) ||
        !(db->connection ? run_inside : run_alone)(db, sql, values, found, err))
        return false;
    if (rows)
        *rows = GB_TAKE(found);
    return true;
}

/* With no `lock` it is a listing, which has nothing to commit. */
static bool transact(gb_db *db, const char *lock, gb_durability durability,
                     bool (*work)(gb_db *tx, void *context, gb_error *err), void *context,
                     gb_error *err)
{
    if (db->connection)
        return GB_FAIL(err, GB_INTERNAL, "a transaction cannot hold another");
    gb_db_pool *pool = lock ? db->writers : db->listers;
    gb_db_loan loan = {.client = client};
    if (!gb_db_pool_take(pool, &loan, err))
        return false;
    gb_error failure = {.status = GB_OK};
    gb_db tx = {.driver = db->driver, .connection = loan.connection, .failure = &failure};
    bool done = (lock ? db->driver->begin(tx.connection, lock, durability, err)
                      : db->driver->begin_listing(tx.connection, err)) &&
                work(&tx, context, err) && is_sound(&tx, err) &&
                (!lock || db->driver->commit(tx.connection, err));
    db->driver->end(tx.connection);
    gb_db_pool_give(pool, &loan);
    return done;
}

bool gb_db_transact(gb_db *db, const char *lock, gb_durability durability,
                    bool (*work)(gb_db *tx, void *context, gb_error *err), void *context,
                    gb_error *err)
{
    return transact(db, lock, durability, work, context, err);
}

bool gb_db_browse(gb_db *db, bool (*work)(gb_db *view, void *context, gb_error *err), void *context,
                  gb_error *err)
{
    return transact(db, NULL, GB_DB_ORDINARY, work, context, err);
}

static bool migrate(gb_db *tx, void *context, gb_error *err)
{
    return gb_db_migrate(tx->driver, tx->connection, *(const gb_migration **)context, err);
}

bool gb_db_open_with(const char *path, const char *url, const gb_migration *schema, gb_db **db,
                     gb_error *err)
{
    gb_db *made = gb_alloc(sizeof *made);
    made->driver = url ? &gb_postgres_driver : &gb_sqlite_driver;
    made->listers = gb_db_pool_new(made->driver, url ? url : path, made->driver->listers);
    made->readers = gb_db_pool_new(made->driver, url ? url : path, made->driver->readers);
    made->writers = gb_db_pool_new(made->driver, url ? url : path, made->driver->writers);
    if (!gb_db_transact(made, "schema", GB_DB_SYNCED, migrate, &schema, err)) {
        gb_db_free(made);
        return false;
    }
    gb_db_pool_be_discreet(made->listers);
    gb_db_pool_be_discreet(made->readers);
    gb_db_pool_be_discreet(made->writers);
    *db = made;
    return true;
}

bool gb_db_open(const char *path, const char *url, gb_db **db, gb_error *err)
{
    return gb_db_open_with(path, url, gb_db_schema, db, err);
}

void gb_db_free(gb_db *db)
{
    if (!db)
        return;
    gb_db_pool_free(db->listers);
    gb_db_pool_free(db->readers);
    gb_db_pool_free(db->writers);
    free(db);
}
