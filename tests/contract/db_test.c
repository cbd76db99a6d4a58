/* The metadata store's contract. With a PostgreSQL URL as its argument it runs on that server, else
 * on SQLite. It needs an empty current directory. */
#include "base/error.h"
#include "db/migrate.h"
#include "support/check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "test.db"
#define THREADS 200

static const char notes[] = "CREATE TABLE notes (id BIGINT PRIMARY KEY, body TEXT, n BIGINT);";
static const gb_migration first[] = {{1, notes}, {0}};
static const gb_migration second[] = {
    {1, notes}, {2, "ALTER TABLE notes ADD COLUMN extra TEXT; UPDATE notes SET n = n + 1;"}, {0}};
static const gb_migration broken[] = {{1, notes}, {2, "DELETE FROM notes; NONSENSE;"}, {0}};

static const char *url;
static gb_db *db;

static void run(const char *sql)
{
    ASSERT_OK(gb_db_run(db, sql, NULL, NULL, &err));
}

static int64_t number(gb_db *from, const char *sql)
{
    GB_AUTO(gb_rows) *rows = NULL;
    ASSERT_OK(gb_db_run(from, sql, NULL, &rows, &err));
    return gb_rows_number(rows, 0, 0);
}

static int set_up(void **state)
{
    (void)state;
    ASSERT_OK(gb_db_open_with(FILE_NAME, url, first, &db, &err));
    run("INSERT INTO notes VALUES (1, 'one', 0)");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    if (url) {
        run("DROP SCHEMA public CASCADE");
        run("CREATE SCHEMA public");
    }
    gb_db_free(GB_TAKE(db));
    unlink(FILE_NAME);
    unlink(FILE_NAME ".before_0002");
    return 0;
}

static void values_come_back_as_given(void **state)
{
    (void)state;
    const char *text = "'; DROP TABLE notes; -- $1 \\ 報告";
    ASSERT_OK(gb_db_run(db, "INSERT INTO notes (body, n, id) VALUES ($3, $2, $1), ($4, $4, 3)",
                        GB_VALUES(GB_SQL_NUMBER(INT64_MAX), GB_SQL_NUMBER(INT64_MIN),
                                  GB_SQL_TEXT(text), GB_SQL_NULL),
                        NULL, &err));
    GB_AUTO(gb_rows) *rows = NULL;
    ASSERT_OK(gb_db_run(db,
                        "SELECT id, body, n, id = 3, '$1', $2 FROM notes"
                        " WHERE ($1 IS NULL OR body = $1) AND id > 1 ORDER BY id",
                        GB_VALUES(GB_SQL_NULL, GB_SQL_TEXT("")), &rows, &err));
    assert_int_equal(gb_rows_count(rows), 2);
    assert_null(gb_rows_text(rows, 0, 1));
    assert_int_equal(gb_rows_number(rows, 0, 2), 0);
    assert_int_equal(gb_rows_number(rows, 0, 3), 1);
    assert_string_equal(gb_rows_text(rows, 0, 4), "$1");
    assert_string_equal(gb_rows_text(rows, 0, 5), "");
    assert_int_equal(gb_rows_number(rows, 1, 0), INT64_MAX);
    assert_string_equal(gb_rows_text(rows, 1, 1), text);
    assert_int_equal(gb_rows_number(rows, 1, 2), INT64_MIN);
    assert_int_equal(number(db, "UPDATE notes SET n = 7 WHERE id = 1 RETURNING n"), 7);
}

static void bad_statements_fail_and_harm_nothing(void **state)
{
    (void)state;
    ASSERT_FAILS(gb_db_run(db, "SELECT * FROM gone", NULL, NULL, &err), GB_INTERNAL, "gone");
    ASSERT_FAILS(gb_db_run(db, "INSERT INTO notes (id) VALUES (1)", NULL, NULL, &err), GB_INTERNAL,
                 "refused");
    ASSERT_FAILS(gb_db_run(db, "SELECT $1", GB_VALUES(GB_SQL_TEXT("\xff")), NULL, &err),
                 GB_BAD_REQUEST, "UTF-8");
    assert_int_equal(number(db, "SELECT COUNT(*) FROM notes"), 1);
}

static void many_distinct_statements_work(void **state)
{
    (void)state;
    for (int i = 0; i < 600; i++) {
        GB_AUTO_FREE char *sql = gb_format("SELECT %d", i % 300);
        assert_int_equal(number(db, sql), i % 300);
    }
}

static bool delete_then_refuse(gb_db *tx, void *context, gb_error *err)
{
    (void)context;
    assert_true(gb_db_run(tx, "DELETE FROM notes", NULL, NULL, err));
    assert_int_equal(number(tx, "SELECT COUNT(*) FROM notes"), 0);
    assert_int_equal(number(db, "SELECT COUNT(*) FROM notes"), 1);
    return GB_FAIL(err, GB_FORBIDDEN, "no");
}

static bool delete_then_ignore_a_failure(gb_db *tx, void *context, gb_error *err)
{
    (void)context;
    assert_true(gb_db_run(tx, "DELETE FROM notes", NULL, NULL, err));
    assert_false(gb_db_run(tx, "SELECT * FROM gone", NULL, NULL, err));
    return true;
}

static void a_failed_transaction_leaves_nothing(void **state)
{
    (void)state;
    ASSERT_FAILS(gb_db_transact(db, "a", GB_DB_SYNCED, delete_then_refuse, NULL, &err),
                 GB_FORBIDDEN, "no");
    ASSERT_FAILS(gb_db_transact(db, "a", GB_DB_ORDINARY, delete_then_ignore_a_failure, NULL, &err),
                 GB_INTERNAL, "gone");
    assert_int_equal(number(db, "SELECT COUNT(*) FROM notes"), 1);
}

static bool increment(gb_db *tx, void *context, gb_error *err)
{
    (void)context;
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(tx, "SELECT n FROM notes", NULL, &rows, err) &&
           gb_db_run(tx, "UPDATE notes SET n = $1",
                     GB_VALUES(GB_SQL_NUMBER(gb_rows_number(rows, 0, 0) + 1)), NULL, err);
}

/* A thread returns its argument, or NULL after printing its failure. */
static void *outcome(bool good, const gb_error *err, void *argument)
{
    if (!good)
        fprintf(stderr, "%s\n", err->message);
    return good ? argument : NULL;
}

static void *increment_and_read(void *argument)
{
    gb_error err;
    return outcome(gb_db_transact(argument, "n", GB_DB_ORDINARY, increment, NULL, &err) &&
                       gb_db_run(argument, "SELECT n FROM notes", NULL, NULL, &err),
                   &err, argument);
}

static void in_threads(size_t count, void *(*body)(void *), void *even, void *odd)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, i % 2 ? odd : even), 0);
    size_t good = 0;
    for (size_t i = 0; i < count; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        good += result != NULL;
    }
    assert_int_equal(good, count);
}

static void a_lock_holds_across_threads_and_workers(void **state)
{
    (void)state;
    gb_db *other = NULL;
    ASSERT_OK(gb_db_open_with(FILE_NAME, url, first, &other, &err));
    in_threads(THREADS, increment_and_read, db, other);
    gb_db_free(other);
    assert_int_equal(number(db, "SELECT n FROM notes"), THREADS);
}

static void *open_second(void *argument)
{
    gb_error err;
    gb_db *opened = NULL;
    bool good = gb_db_open_with(FILE_NAME, url, second, &opened, &err);
    gb_db_free(opened);
    return outcome(good, &err, argument);
}

static void workers_that_start_at_once_back_up_and_migrate_once(void **state)
{
    in_threads(8, open_second, state, state);
    assert_int_equal(number(db, "SELECT n FROM notes WHERE extra IS NULL"), 1);
    if (url) {
        assert_int_equal(number(db, "SELECT COUNT(*) FROM before_0002_notes WHERE n = 0"), 1);
        return;
    }
    gb_db *backup = NULL;
    ASSERT_OK(gb_db_open_with(FILE_NAME ".before_0002", NULL, first, &backup, &err));
    assert_int_equal(number(backup, "SELECT COUNT(*) FROM notes WHERE n = 0"), 1);
    gb_db_free(backup);
}

static void workers_that_start_at_once_create_one_database(void **state)
{
    tear_down(state);
    in_threads(8, open_second, state, state);
    ASSERT_OK(gb_db_open_with(FILE_NAME, url, second, &db, &err));
    assert_int_equal(number(db, "SELECT COUNT(*) FROM schema_versions"), 2);
    assert_int_equal(access(FILE_NAME ".before_0002", F_OK), -1);
}

static void a_failed_migration_changes_nothing(void **state)
{
    gb_db *other = NULL;
    ASSERT_FAILS(gb_db_open_with(FILE_NAME, url, broken, &other, &err), GB_INTERNAL, "version 2");
    assert_int_equal(number(db, "SELECT COUNT(*) FROM notes"), 1);
    assert_non_null(open_second(state));
}

static void a_newer_schema_is_refused(void **state)
{
    gb_db *other = NULL;
    assert_non_null(open_second(state));
    ASSERT_FAILS(gb_db_open_with(FILE_NAME, url, first, &other, &err), GB_CONFIGURATION, "newer");
}

static void the_real_schema_applies(void **state)
{
    tear_down(state);
    ASSERT_OK(gb_db_open(FILE_NAME, url, &db, &err));
    int64_t count = 0;
    while (gb_db_schema[count].version)
        count++;
    assert_int_equal(number(db, "SELECT COUNT(*) FROM schema_versions"), count);
}

static bool work_beside(gb_db *view, void *context, gb_error *err)
{
    int *listings = context;
    assert_int_equal(number(view, "SELECT COUNT(*) FROM notes"), 1);
    if (--*listings)
        return gb_db_browse(db, work_beside, listings, err);
    run("UPDATE notes SET n = 7");
    assert_int_equal(number(db, "SELECT n FROM notes"), 7);
    return true;
}

static void nothing_waits_while_listings_hold_all_their_connections(void **state)
{
    (void)state;
    int listings = (int)(url ? gb_postgres_driver : gb_sqlite_driver).listers.connections;
    ASSERT_OK(gb_db_browse(db, work_beside, &listings, &err));
}

static bool linger(gb_db *view, void *milliseconds, gb_error *err)
{
    return gb_db_run(view, "SELECT id FROM notes", NULL, NULL, err) &&
           usleep(*(unsigned *)milliseconds * 1000) == 0;
}

static atomic_bool stop_reading;

static void *keep_reading(void *milliseconds)
{
    gb_error err;
    while (!stop_reading && gb_db_browse(db, linger, milliseconds, &err))
        continue;
    return NULL;
}

static void readers_that_overlap_do_not_grow_the_log(void **state)
{
    (void)state;
    unsigned milliseconds[] = {17, 23};
    pthread_t readers[2];
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&readers[i], NULL, keep_reading, &milliseconds[i]), 0);
    off_t peak = 0;
    for (int mib = 0; mib < 150; mib++) {
        run("UPDATE notes SET body = randomblob(1048576)");
        struct stat status;
        assert_int_equal(stat(FILE_NAME "-wal", &status), 0);
        peak = GB_MAX(peak, status.st_size);
    }
    stop_reading = true;
    for (size_t i = 0; i < 2; i++)
        pthread_join(readers[i], NULL);
    assert_in_range(peak >> 20, 1, 100);
}

static void the_file_is_private(void **state)
{
    (void)state;
    struct stat status;
    assert_int_equal(stat(FILE_NAME "-wal", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

static void a_statement_that_was_cut_off_is_not_repeated(void **state)
{
    (void)state;
    run("CREATE SEQUENCE attempts");
    ASSERT_FAILS(gb_db_run(db, "SELECT nextval('attempts'), pg_terminate_backend(pg_backend_pid())",
                           NULL, NULL, &err),
                 GB_STORE_UNAVAILABLE, "database");
    assert_int_equal(number(db, "SELECT nextval('attempts')"), 2);
}

static void a_connection_that_broke_while_idle_is_replaced(void **state)
{
    (void)state;
    assert_true(number(db, "SELECT COUNT(pg_terminate_backend(pid, 30000)) FROM pg_stat_activity"
                           " WHERE datname = current_database() AND pid <> pg_backend_pid()"
                           " AND usename = current_user") > 0);
    assert_int_equal(number(db, "UPDATE notes SET n = n + 1 RETURNING n"), 1);
}

static void no_message_shows_the_password(void **state)
{
    (void)state;
    static const char *const urls[] = {
        "postgresql://u:hunter2%zz@127.0.0.1/d", "postgresql://u:x@hunter2@127.0.0.1/d",
        "postgresql://u:hunter2/x@127.0.0.1/d",  "postgresql://u:1/hunter2@127.0.0.1/d",
        "postgresql://u:hunter2@[::1/d",         "postgress://u:hunter2@127.0.0.1/d",
        "host=/nowhere password=hunter2",        "password=a hunter2"};
    for (size_t i = 0; i < GB_COUNT(urls); i++) {
        gb_error err;
        gb_db *other = NULL;
        assert_false(gb_db_open(NULL, urls[i], &other, &err));
        assert_null(strstr(err.message, "hunter2"));
    }
}

static bool check_settings(gb_db *on, void *context, gb_error *err)
{
    (void)context, (void)err;
    assert_true(number(on, "SELECT current_setting('statement_timeout') = '30s'"
                           " AND current_setting('idle_in_transaction_session_timeout') = '15s'"
                           " AND current_setting('transaction_isolation') = 'read committed'"));
    return true;
}

static void every_statement_has_the_settings(void **state)
{
    (void)state;
    run("ALTER ROLE current_user SET default_transaction_isolation = 'serializable'");
    ASSERT_OK(check_settings(db, NULL, &err) &&
              gb_db_transact(db, "a", GB_DB_ORDINARY, check_settings, NULL, &err));
    run("ALTER ROLE current_user RESET default_transaction_isolation");
}

static bool freeze(gb_db *tx, void *context, gb_error *err)
{
    (void)context;
    sleep(20);
    return gb_db_run(tx, "SELECT 1", NULL, NULL, err);
}

static void both_timeouts_fire(void **state)
{
    (void)state;
    ASSERT_FAILS(gb_db_run(db, "SELECT pg_sleep(60)", NULL, NULL, &err), GB_STORE_UNAVAILABLE,
                 "statement timeout");
    ASSERT_FAILS(gb_db_transact(db, "a", GB_DB_ORDINARY, freeze, NULL, &err), GB_STORE_UNAVAILABLE,
                 "database");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    url = argc > 1 ? argv[1] : NULL;
    const struct CMUnitTest both[] = {
        TEST(values_come_back_as_given),
        TEST(bad_statements_fail_and_harm_nothing),
        TEST(many_distinct_statements_work),
        TEST(a_failed_transaction_leaves_nothing),
        TEST(a_lock_holds_across_threads_and_workers),
        TEST(workers_that_start_at_once_back_up_and_migrate_once),
        TEST(workers_that_start_at_once_create_one_database),
        TEST(a_failed_migration_changes_nothing),
        TEST(a_newer_schema_is_refused),
        TEST(the_real_schema_applies),
        TEST(nothing_waits_while_listings_hold_all_their_connections),
    };
    const struct CMUnitTest sqlite[] = {TEST(the_file_is_private),
                                        TEST(readers_that_overlap_do_not_grow_the_log)};
    const struct CMUnitTest postgres[] = {
        TEST(a_statement_that_was_cut_off_is_not_repeated),
        TEST(a_connection_that_broke_while_idle_is_replaced),
        TEST(no_message_shows_the_password),
        TEST(every_statement_has_the_settings),
    };
    /* A second argument picks one of these, for a URL that leads to a pooler. */
    const struct CMUnitTest pooled[] = {TEST(every_statement_has_the_settings)};
    const struct CMUnitTest timeouts[] = {TEST(both_timeouts_fire)};
    if (argc > 2)
        return strcmp(argv[2], "pooled") == 0 ? cmocka_run_group_tests(pooled, NULL, NULL) +
                                                    cmocka_run_group_tests(both, NULL, NULL)
                                              : cmocka_run_group_tests(timeouts, NULL, NULL);
    return cmocka_run_group_tests(both, NULL, NULL) +
           (url ? cmocka_run_group_tests(postgres, NULL, NULL)
                : cmocka_run_group_tests(sqlite, NULL, NULL));
}
