/* The SQLite driver. One connection writes, so threads queue in the pool and not in SQLite's busy
 * handler, which sleeps. That handler is left to wait for other processes. */
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "db/driver.h"

#include <errno.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VFS_NAME "glovebox"
#define CACHE_SIZE 128
#define COSTLY_STEPS 100000 /* of SQLite's virtual machine, which takes a few for each row */
#define CHECKPOINT_PAGES 1000
#define RESTART_PAGES 8000 /* about 32 MiB */
#define RESTART_WAIT_MS 250
#define RESTART_TRY_MS 5

typedef struct sqlite_link {
    gb_db_connection base;
    sqlite3 *handle;
    bool synced;
    int checkpointed_at;             /* the pages that the log then had */
    sqlite3_stmt *cache[CACHE_SIZE]; /* last used first */
} sqlite_link;

static int keep_path(sqlite3_vfs *vfs, const char *path, int capacity, char *full)
{
    (void)vfs;
    return gb_set_string(full, (size_t)capacity, path) ? SQLITE_OK : SQLITE_CANTOPEN;
}

/* The default VFS makes a path absolute, and the worker may not search the directories above its
 * own. SQLite keeps the pointer for good. */
static void register_vfs(void)
{
    static sqlite3_vfs vfs;
    vfs = *sqlite3_vfs_find(NULL);
    vfs.zName = VFS_NAME;
    vfs.xFullPathname = keep_path;
    sqlite3_vfs_register(&vfs, false);
}

static bool fail(sqlite3 *handle, gb_error *err)
{
    int code = sqlite3_errcode(handle), cause = sqlite3_system_errno(handle);
    const char *message = sqlite3_errmsg(handle);
    bool from_system = code == SQLITE_IOERR || code == SQLITE_CANTOPEN;
    if (code == SQLITE_FULL || (from_system && (cause == ENOSPC || cause == EDQUOT)))
        return GB_FAIL(err, GB_QUOTA_EXCEEDED, "the database's disk is full: free some space");
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the database is damaged (%s): restore a backup",
                       message);
    if (from_system)
        return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the database cannot be used: %s: %s", message,
                       strerrordesc_np(cause));
    if (code == SQLITE_BUSY || code == SQLITE_READONLY || code == SQLITE_PROTOCOL)
        return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the database cannot be used: %s", message);
    return GB_FAIL(err, GB_INTERNAL, "the database refused a statement: %s", message);
}

static bool execute(sqlite3 *handle, const char *sql, gb_error *err)
{
    return sqlite3_exec(handle, sql, NULL, NULL, NULL) == SQLITE_OK || fail(handle, err);
}

/* The handle needs closing even after a failure. */
static bool open_file(const char *path, sqlite3 **handle, gb_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_vfs);
    /* SQLite would make it readable by all. Closing a descriptor would drop its locks. */
    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return GB_FAIL_ERRNO(err, errno == ENOSPC ? GB_QUOTA_EXCEEDED : GB_STORE_UNAVAILABLE,
                             "cannot create %s", path);
    if (sqlite3_open_v2(path, handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, VFS_NAME))
        return fail(*handle, err);
    sqlite3_busy_timeout(*handle, GB_DB_TIMEOUT_MS);
    return true;
}

/* When two processes make this switch at once, SQLite fails one without the busy handler. */
static bool use_wal(sqlite3 *handle, gb_error *err)
{
    int64_t deadline = gb_now_ms() + GB_DB_TIMEOUT_MS;
    while (sqlite3_exec(handle, "PRAGMA journal_mode = WAL", NULL, NULL, NULL) != SQLITE_OK) {
        if (sqlite3_errcode(handle) != SQLITE_BUSY || gb_now_ms() > deadline)
            return fail(handle, err);
        sqlite3_sleep(5);
    }
    return true;
}

static void close_link(gb_db_connection *connection)
{
    sqlite_link *link = (sqlite_link *)connection;
    for (size_t i = 0; i < CACHE_SIZE; i++)
        sqlite3_finalize(link->cache[i]);
    sqlite3_close(link->handle);
    free(link);
}

/* PostgreSQL has it, and SQLite only from 3.43. */
static void octet_length(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    if (sqlite3_value_type(*values) != SQLITE_NULL)
        sqlite3_result_int(context, sqlite3_value_bytes(*values));
}

/* In short tries, because one long one goes on waiting for a reader's slot after newer readers,
 * which are not in its way, have taken that slot over. */
static void restart_log(sqlite3 *handle, const char *name)
{
    int64_t deadline = gb_now_ms() + RESTART_WAIT_MS;
    sqlite3_busy_timeout(handle, RESTART_TRY_MS);
    while (sqlite3_wal_checkpoint_v2(handle, name, SQLITE_CHECKPOINT_RESTART, NULL, NULL) ==
               SQLITE_BUSY &&
           gb_now_ms() < deadline)
        sqlite3_sleep(1);
    sqlite3_busy_timeout(handle, GB_DB_TIMEOUT_MS);
}

/* SQLite starts its log afresh only when nobody reads from it, which overlapping readers never let
 * happen. So now and then the writer waits for them. One that outlasts the wait, such as a backup,
 * is not waited for again until the log has grown by as much once more. */
static int checkpoint(void *context, sqlite3 *handle, const char *name, int pages)
{
    sqlite_link *link = context;
    if (pages <= link->checkpointed_at) /* it has started afresh */
        link->checkpointed_at = 0;
    if (pages < link->checkpointed_at + CHECKPOINT_PAGES)
        return SQLITE_OK;
    bool waits = pages / RESTART_PAGES > link->checkpointed_at / RESTART_PAGES;
    link->checkpointed_at = pages;
    sqlite3_wal_checkpoint_v2(handle, name, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    if (waits)
        restart_log(handle, name);
    return SQLITE_OK;
}

static bool extend(sqlite_link *link, gb_error *err)
{
    sqlite3_wal_hook(link->handle, checkpoint, link);
    return sqlite3_create_function(link->handle, "octet_length", 1,
                                   SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL, octet_length, NULL,
                                   NULL) == SQLITE_OK ||
           fail(link->handle, err);
}

static bool open_link(const char *path, gb_db_connection **connection, gb_error *err)
{
    static const char settings[] = "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;"
                                   "PRAGMA temp_store = MEMORY; PRAGMA case_sensitive_like = ON;"
                                   "PRAGMA journal_size_limit = 16777216";
    sqlite_link *link = gb_alloc(sizeof *link);
    if (!open_file(path, &link->handle, err) || !use_wal(link->handle, err) ||
        !execute(link->handle, settings, err) || !extend(link, err)) {
        close_link(&link->base);
        return false;
    }
    *connection = &link->base;
    return true;
}

static bool usable(gb_db_connection *connection)
{
    return sqlite3_get_autocommit(((sqlite_link *)connection)->handle);
}

static bool prepare(sqlite_link *link, const char *sql, sqlite3_stmt **statement, gb_error *err)
{
    size_t at = 0;
    while (at < CACHE_SIZE - 1 && link->cache[at] && strcmp(sqlite3_sql(link->cache[at]), sql) != 0)
        at++;
    sqlite3_stmt *found = link->cache[at];
    if (!found || strcmp(sqlite3_sql(found), sql) != 0) {
        if (sqlite3_prepare_v3(link->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &found, NULL))
            return fail(link->handle, err);
        sqlite3_finalize(link->cache[at]);
    }
    memmove(link->cache + 1, link->cache, at * sizeof(sqlite3_stmt *));
    *statement = link->cache[0] = found;
    return true;
}

/* To SQLite "$2" is a name, which it numbers by where it first appears. */
static bool bind_values(sqlite3_stmt *statement, const gb_value *values, gb_error *err)
{
    size_t count = gb_values_count(values);
    for (int slot = 1; slot <= sqlite3_bind_parameter_count(statement); slot++) {
        const char *name = sqlite3_bind_parameter_name(statement, slot);
        size_t number = name ? strtoul(name + 1, NULL, 10) : 0;
        if (!values || number == 0 || number > count)
            return GB_FAIL(err, GB_INTERNAL, "a statement lacks a value");
        const gb_value *value = &values[number - 1];
        if (value->kind == GB_VALUE_NUMBER
                ? sqlite3_bind_int64(statement, slot, value->number)
                : sqlite3_bind_text(statement, slot, value->text, -1, SQLITE_STATIC))
            return fail(sqlite3_db_handle(statement), err);
    }
    return true;
}

static bool collect(sqlite3_stmt *statement, gb_rows *rows, gb_error *err)
{
    int code;
    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
        int columns = sqlite3_column_count(statement);
        for (int i = 0; rows && i < columns; i++)
            gb_rows_add(rows, (size_t)columns, (const char *)sqlite3_column_text(statement, i));
    }
    return code == SQLITE_DONE || fail(sqlite3_db_handle(statement), err);
}

static bool run(gb_db_connection *connection, const char *sql, const gb_value *values,
                gb_rows *rows, gb_error *err)
{
    sqlite3_stmt *statement = NULL;
    if (!prepare((sqlite_link *)connection, sql, &statement, err))
        return false;
    bool ran = bind_values(statement, values, err) && collect(statement, rows, err);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    int steps = sqlite3_stmt_status(statement, SQLITE_STMTSTATUS_VM_STEP, true);
    if (steps > COSTLY_STEPS)
        GB_LOG(GB_INFO, "database.costly_statement", GB_TEXT("sql", sql),
               GB_NUMBER("steps", steps));
    return ran;
}

static bool script(gb_db_connection *connection, const char *sql, gb_error *err)
{
    return execute(((sqlite_link *)connection)->handle, sql, err);
}

/* SQLite has one writer at a time, which covers every named lock. */
static bool begin(gb_db_connection *connection, const char *lock, gb_durability durability,
                  gb_error *err)
{
    (void)lock;
    sqlite_link *link = (sqlite_link *)connection;
    link->synced = durability == GB_DB_SYNCED;
    return (!link->synced || execute(link->handle, "PRAGMA synchronous = FULL", err)) &&
           run(connection, "BEGIN IMMEDIATE", NULL, NULL, err);
}

static bool begin_listing(gb_db_connection *connection, gb_error *err)
{
    return run(connection, "BEGIN", NULL, NULL, err);
}

static bool commit(gb_db_connection *connection, gb_error *err)
{
    return run(connection, "COMMIT", NULL, NULL, err);
}

static void end(gb_db_connection *connection)
{
    sqlite_link *link = (sqlite_link *)connection;
    if (!sqlite3_get_autocommit(link->handle))
        sqlite3_exec(link->handle, "ROLLBACK", NULL, NULL, NULL);
    if (link->synced)
        sqlite3_exec(link->handle, "PRAGMA synchronous = NORMAL", NULL, NULL, NULL);
}

static bool copy_pages(sqlite3 *source, sqlite3 *copy, gb_error *err)
{
    sqlite3_backup *backup = sqlite3_backup_init(copy, "main", source, "main");
    if (!backup)
        return fail(copy, err);
    int stepped = sqlite3_backup_step(backup, -1);
    return (sqlite3_backup_finish(backup) == SQLITE_OK && stepped == SQLITE_DONE) ||
           fail(copy, err);
}

/* Through a second connection, because one that is writing cannot be a source. */
static bool back_up(gb_db_connection *connection, const char *label, gb_error *err)
{
    const char *path = sqlite3_db_filename(((sqlite_link *)connection)->handle, "main");
    GB_AUTO_FREE char *name = gb_format("%s.%s", path, label);
    sqlite3 *source = NULL, *copy = NULL;
    bool copied = open_file(path, &source, err) && open_file(name, &copy, err) &&
                  copy_pages(source, copy, err);
    sqlite3_close(copy);
    sqlite3_close(source);
    if (!copied)
        unlink(name);
    return copied;
}

const gb_db_driver gb_sqlite_driver = {
    .name = "SQLite",
    .listers = {2, 0},
    .readers = {4, 1},
    .writers = {1, 0},
    .connect = open_link,
    .usable = usable,
    .close = close_link,
    .run = run,
    .script = script,
    .begin = begin,
    .begin_listing = begin_listing,
    .commit = commit,
    .end = end,
    .back_up = back_up,
};
