/* The PostgreSQL driver. A connection that broke while idle is replaced before anything is sent on
 * it. Once a statement has been sent it is never sent again, since it may have taken effect.
 *
 * Nothing is set for a session, because a pooler may give each transaction another one, on another
 * server. So a lone statement gets a transaction too, in the same round trip.
 *
 * Planning is most of a lone statement's cost, so those are prepared. A name is the digest of what
 * it stands for, and so means the same in any session. If a session turns out not to hold what was
 * prepared, the statement has not run. It is then sent in full, as are all later ones. */
#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/strings.h"
#include "base/text.h"
#include "db/driver.h"

#include <inttypes.h>
#include <libpq-fe.h>
#include <poll.h>
#include <string.h>

#define BOOL_OID 16
#define BIGINT_OID 20
#define TEXT_OID 25
#define GRACE_MS 5000 /* for the server to report its own timeout */
#define SCRIPT_TIMEOUT_MS 3600000
#define PREPARED_MAX 256
#define NAME_LENGTH 40

/* A named lock works only if each statement sees what was committed before it. */
#define BEGIN "BEGIN ISOLATION LEVEL READ COMMITTED"
/* Follows BEGIN. The second timeout frees the locks of a worker that has frozen or lost its
 * network. */
#define READ_ONLY_COLUMN "glovebox_read_only"
#define SETTINGS                                                                                   \
    "SELECT current_setting('transaction_read_only') AS " READ_ONLY_COLUMN ","                     \
    " set_config('statement_timeout', '30s', true),"                                               \
    " set_config('idle_in_transaction_session_timeout', '15s', true)"
_Static_assert(GB_DB_TIMEOUT_MS == 30000, "SETTINGS has this timeout, and half of it");

typedef struct postgres_link {
    gb_db_connection base;
    PGconn *handle;
    bool read_only; /* its server is not the primary, or no longer */
    gb_strings prepared;
    bool sends_in_full;
} postgres_link;

static PGconn *handle_of(gb_db_connection *connection)
{
    return ((postgres_link *)connection)->handle;
}

static bool unreachable(const char *what, const char *why, gb_error *err)
{
    return GB_FAIL(err, GB_STORE_UNAVAILABLE, "%s: %.*s", what, (int)strcspn(why, "\n"), why);
}

static bool check_result(const PGresult *result, gb_error *err)
{
    if (PQresultStatus(result) == PGRES_COMMAND_OK || PQresultStatus(result) == PGRES_TUPLES_OK)
        return true;
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!state || !message)
        return unreachable("lost the database", PQresultErrorMessage(result), err);
    if (strcmp(state, "53100") == 0)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED, "the database's disk is full: free some space");
    /* Connection, transaction state, rollback, resources, lock, shutdown or timeout, system. */
    static const char *const passing[] = {"08", "25", "40", "53", "55", "57", "58"};
    for (size_t i = 0; i < GB_COUNT(passing); i++)
        if (gb_starts_with(state, passing[i]))
            return unreachable("the database cannot be used", message, err);
    return GB_FAIL(err, GB_INTERNAL, "the database refused a statement: %s", message);
}

static void collect(const PGresult *result, gb_rows *rows)
{
    int columns = PQnfields(result);
    for (int row = 0; row < PQntuples(result); row++)
        for (int column = 0; column < columns; column++) {
            const char *text = PQgetvalue(result, row, column);
            if (PQftype(result, column) == BOOL_OID)
                text = *text == 't' ? "1" : "0"; /* as SQLite gives it */
            gb_rows_add(rows, (size_t)columns, PQgetisnull(result, row, column) ? NULL : text);
        }
}

/* Until PQgetResult will not block. */
static bool await_result(PGconn *handle, int64_t deadline, gb_error *err)
{
    for (int unsent; (unsent = PQflush(handle)) != 0 || PQisBusy(handle);) {
        if (unsent >= 0 &&
            !gb_wait_fd(PQsocket(handle), unsent ? POLLIN | POLLOUT : POLLIN, deadline))
            return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the database did not answer in time");
        if (unsent < 0 || !PQconsumeInput(handle))
            return unreachable("lost the database", PQerrorMessage(handle), err);
    }
    return true;
}

/* No such name, a name that is taken, or columns that a migration has changed since. */
static bool refuses_prepared(const PGresult *result)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    return state && strstr("26000 42P05 0A000", state);
}

/* What a standby reads may be stale, so that is refused too. */
static bool take_result(gb_db_connection *connection, const PGresult *result, gb_rows *rows,
                        gb_error *err)
{
    ((postgres_link *)connection)->sends_in_full |= refuses_prepared(result);
    if (!check_result(result, err))
        return false;
    if (PQfnumber(result, READ_ONLY_COLUMN) != 0) {
        if (rows)
            collect(result, rows);
        return true;
    }
    if (PQntuples(result) == 1 && strcmp(PQgetvalue(result, 0, 0), "off") == 0)
        return true;
    ((postgres_link *)connection)->read_only = true;
    return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the database is read-only: try again later");
}

/* Reads every result of what has been `sent`, and leaves the pipeline if that was one. */
static bool receive(gb_db_connection *connection, bool sent, int64_t timeout_ms, gb_rows *rows,
                    gb_error *err)
{
    PGconn *handle = handle_of(connection);
    if (!sent)
        return unreachable("lost the database", PQerrorMessage(handle), err);
    int64_t deadline = gb_now_ms() + timeout_ms + GRACE_MS;
    for (bool good = true; await_result(handle, deadline, err);) {
        PGresult *result = PQgetResult(handle);
        if (!result && PQpipelineStatus(handle) == PQ_PIPELINE_OFF)
            return good;
        if (!result && PQstatus(handle) != CONNECTION_OK)
            return good && unreachable("lost the database", PQerrorMessage(handle), err);
        if (!result) /* between two statements of a pipeline */
            continue;
        bool is_last = PQresultStatus(result) == PGRES_PIPELINE_SYNC;
        good = good && (is_last || take_result(connection, result, rows, err));
        PQclear(result);
        if (is_last) {
            PQexitPipelineMode(handle);
            return good;
        }
    }
    return false;
}

static bool execute(gb_db_connection *connection, const char *sql, gb_error *err)
{
    return receive(connection, PQsendQuery(handle_of(connection), sql), GB_DB_TIMEOUT_MS, NULL,
                   err);
}

/* libpq quotes a string that it cannot parse, and an unescaped '@' or '/' makes part of a password
 * read as the host, port or database, which its other messages quote. */
static bool check_url(const char *url, gb_error *err)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool good = options != NULL;
    for (const PQconninfoOption *option = options; good && option->keyword; option++) {
        const char *name = option->keyword, *value = option->val;
        if (value && strcmp(name, "port") == 0)
            good = value[strspn(value, "0123456789,")] == '\0';
        else if (value && (strcmp(name, "host") == 0 || strcmp(name, "dbname") == 0))
            good = !strchr(value, '@');
    }
    PQconninfoFree(options);
    return good || GB_FAIL(err, GB_CONFIGURATION,
                           "the database URL is malformed: write it as "
                           "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode "
                           "any punctuation in the password");
}

static void close_link(gb_db_connection *connection)
{
    PQfinish(handle_of(connection));
    gb_strings_release(&((postgres_link *)connection)->prepared);
    free(connection);
}

static void ignore_notice(void *context, const char *message)
{
    (void)context;
    (void)message;
}

static bool set_up(PGconn *handle, gb_error *err)
{
    if (PQstatus(handle) != CONNECTION_OK || PQsetnonblocking(handle, true) != 0)
        return unreachable("cannot reach the database", PQerrorMessage(handle), err);
    PQsetNoticeProcessor(handle, ignore_notice, NULL);
    return true;
}

static bool open_link(const char *url, gb_db_connection **connection, gb_error *err)
{
    if (!check_url(url, err))
        return false;
    /* The URL overrides what comes before it. */
    const char *const names[] = {"connect_timeout",
                                 "keepalives_idle",
                                 "application_name",
                                 "target_session_attrs",
                                 "dbname",
                                 "client_encoding",
                                 NULL};
    const char *const values[] = {"10", "60", "glovebox", "read-write", url, "UTF8", NULL};
    postgres_link *link = gb_alloc(sizeof *link);
    link->handle = PQconnectdbParams(names, values, true);
    if (!set_up(link->handle, err)) {
        close_link(&link->base);
        return false;
    }
    *connection = &link->base;
    return true;
}

/* A server that speaks to an idle client is saying goodbye. */
static bool usable(gb_db_connection *connection)
{
    PGconn *handle = handle_of(connection);
    struct pollfd socket = {.fd = PQsocket(handle), .events = POLLIN};
    return !((postgres_link *)connection)->read_only &&
           PQpipelineStatus(handle) == PQ_PIPELINE_OFF &&
           PQtransactionStatus(handle) == PQTRANS_IDLE && poll(&socket, 1, 0) == 0;
}

/* A parameter must have one type, and a NULL value does not say which. The keyword fits any. */
static char *inline_nulls(const char *sql, const gb_value *values, size_t count)
{
    GB_AUTO_BUFFER text = {0};
    for (bool quoted = false; *sql;) {
        char *after = NULL;
        size_t number = *sql == '$' && !quoted ? strtoul(sql + 1, &after, 10) : 0;
        if (number > 0 && number <= count && values[number - 1].kind == GB_VALUE_TEXT &&
            !values[number - 1].text) {
            gb_buffer_append_text(&text, "NULL");
            sql = after;
        } else {
            quoted ^= *sql == '\'';
            gb_buffer_append(&text, sql++, 1);
        }
    }
    return gb_buffer_take(&text);
}

/* A connection in any other state is not usable, and closing it rolls back. */
static void end(gb_db_connection *connection)
{
    PGTransactionStatusType status = PQtransactionStatus(handle_of(connection));
    gb_error ignored;
    if (status == PQTRANS_INTRANS || status == PQTRANS_INERROR)
        execute(connection, "ROLLBACK", &ignored);
}

typedef struct statement {
    const char *sql;
    int count;
    const Oid *types;
    const char *const *texts;
} statement;

static bool enqueue(PGconn *handle, statement what)
{
    return PQsendQueryParams(handle, what.sql, what.count, what.types, what.texts, NULL, NULL, 0);
}

static bool enqueue_prepared(postgres_link *link, statement what)
{
    char name[GB_SHA256_SIZE];
    GB_AUTO_BUFFER identity = {0};
    gb_buffer_append(&identity, what.sql, strlen(what.sql) + 1);
    gb_buffer_append(&identity, what.types, (size_t)what.count * sizeof *what.types);
    gb_sha256(identity.data, identity.length, name);
    name[NAME_LENGTH] = '\0';
    bool known = gb_strings_contain(&link->prepared, name);
    if (link->sends_in_full || (!known && link->prepared.count == PREPARED_MAX))
        return enqueue(link->handle, what);
    if (!known)
        gb_strings_add(&link->prepared, name);
    return (known || PQsendPrepare(link->handle, name, what.sql, what.count, what.types)) &&
           PQsendQueryPrepared(link->handle, name, what.count, what.texts, NULL, NULL, 0);
}

static bool run_alone(postgres_link *link, statement what, gb_rows *rows, gb_error *err)
{
    PGconn *handle = link->handle;
    bool sent = PQenterPipelineMode(handle) && enqueue(handle, (statement){.sql = BEGIN}) &&
                enqueue_prepared(link, (statement){.sql = SETTINGS}) &&
                enqueue_prepared(link, what) && enqueue(handle, (statement){.sql = "COMMIT"}) &&
                PQpipelineSync(handle);
    bool ran = receive(&link->base, sent, GB_DB_TIMEOUT_MS, rows, err);
    end(&link->base);
    return ran;
}

static bool run(gb_db_connection *connection, const char *sql, const gb_value *values,
                gb_rows *rows, gb_error *err)
{
    size_t count = gb_values_count(values);
    GB_AUTO_FREE Oid *types = gb_alloc((count + 1) * sizeof *types);
    GB_AUTO_FREE const char **texts = gb_alloc((count + 1) * sizeof *texts);
    GB_AUTO_STRINGS numbers = {0};
    for (size_t i = 0; i < count; i++) {
        bool is_number = values[i].kind == GB_VALUE_NUMBER;
        if (is_number)
            gb_strings_adopt(&numbers, gb_format("%" PRId64, values[i].number));
        types[i] = is_number ? BIGINT_OID : TEXT_OID;
        texts[i] = is_number ? numbers.items[numbers.count - 1] : values[i].text;
    }
    GB_AUTO_FREE char *text = inline_nulls(sql, values, count);
    statement what = {text, (int)count, types, texts};
    postgres_link *link = (postgres_link *)connection;
    if (PQtransactionStatus(link->handle) != PQTRANS_IDLE)
        return receive(connection, enqueue(link->handle, what), GB_DB_TIMEOUT_MS, rows, err);
    bool prepares = !link->sends_in_full;
    return run_alone(link, what, rows, err) ||
           (prepares && link->sends_in_full && usable(connection) &&
            run_alone(link, what, rows, err));
}

static bool script(gb_db_connection *connection, const char *sql, gb_error *err)
{
    return execute(connection, "SET LOCAL statement_timeout = 0", err) &&
           receive(connection, PQsendQuery(handle_of(connection), sql), SCRIPT_TIMEOUT_MS, NULL,
                   err);
}

static bool begin(gb_db_connection *connection, const char *lock, gb_durability durability,
                  gb_error *err)
{
    static const char ordinary[] = BEGIN "; " SETTINGS;
    static const char synced[] =
        BEGIN "; " SETTINGS "; SELECT set_config('synchronous_commit', 'on', true)"
              " WHERE current_setting('synchronous_commit') = 'off'";
    return execute(connection, durability == GB_DB_SYNCED ? synced : ordinary, err) &&
           run(connection, "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))",
               GB_VALUES(GB_SQL_TEXT(lock)), NULL, err);
}

/* A plan that has to sort all the same looks so dear that it would be compiled first. */
#define BEGIN_LISTING                                                                              \
    BEGIN "; " SETTINGS "; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;"     \
          " SET LOCAL enable_sort = off; SET LOCAL jit = off"

static bool begin_listing(gb_db_connection *connection, gb_error *err)
{
    return execute(connection,
                   PQserverVersion(handle_of(connection)) < 130000 ? BEGIN_LISTING
                                                                   : BEGIN_LISTING
                       "; SET LOCAL enable_incremental_sort = off",
                   err);
}

static bool commit(gb_db_connection *connection, gb_error *err)
{
    return execute(connection, "COMMIT", err);
}

/* Into tables beside the originals, which takes no further privilege and no other program. */
static bool back_up(gb_db_connection *connection, const char *label, gb_error *err)
{
    GB_AUTO_FREE char *sql = gb_format(
        "DO $$ DECLARE source text; copy text; BEGIN"
        " FOR source IN SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        "   AND tableowner = current_user AND tablename !~ '^before_[0-9]+_' LOOP"
        "  copy := '%s_' || source;"
        "  EXECUTE format('DROP TABLE IF EXISTS %%1$I; CREATE TABLE %%1$I AS TABLE %%2$I',"
        "                 copy, source);"
        " END LOOP; END $$",
        label);
    return script(connection, sql, err);
}

const gb_db_driver gb_postgres_driver = {
    .name = "PostgreSQL",
    .listers = {2, 0},
    .readers = {4, 1},
    .writers = {10, 2},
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
