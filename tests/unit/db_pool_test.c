/* Who gets a database connection next. Each test fills the pool, queues its waiters one by one, and
 * looks at the order in which they are served. */
#include "db/pool.h"
#include "support/check.h"

#include <sched.h>
#include <string.h>

static gb_db_pool *pool;
static char served[32];

static bool open_nothing(const char *target, gb_db_connection **connection, gb_error *err)
{
    (void)target, (void)err;
    *connection = gb_alloc(sizeof **connection);
    return true;
}

static bool usable(gb_db_connection *connection)
{
    return connection;
}

static void close_nothing(gb_db_connection *connection)
{
    free(connection);
}

static const gb_db_driver driver = {
    .connect = open_nothing, .usable = usable, .close = close_nothing};

/* A capital letter stands for urgent work. */
static gb_db_loan loan_for(const char *name)
{
    return (gb_db_loan){.client = {name, *name < 'a'}};
}

static void *use_once(void *name)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    gb_db_loan loan = loan_for(name);
    gb_error err;
    if (!gb_db_pool_take(pool, &loan, &err))
        return NULL;
    pthread_mutex_lock(&lock);
    served[strlen(served)] = *(char *)name;
    pthread_mutex_unlock(&lock);
    gb_db_pool_give(pool, &loan);
    return NULL;
}

static pthread_t queue(char *name)
{
    size_t before = gb_db_pool_count_waiting(pool);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, use_once, name), 0);
    while (gb_db_pool_count_waiting(pool) == before) {
        assert_int_not_equal(pthread_tryjoin_np(thread, NULL), 0);
        sched_yield();
    }
    return thread;
}

static void open_pool(size_t connections, size_t reserved)
{
    memset(served, 0, sizeof served);
    pool = gb_db_pool_new(&driver, "", (gb_db_pool_size){connections, reserved});
}

static void assert_order(const char *arrivals, const char *expected)
{
    open_pool(1, 0);
    gb_db_loan held = loan_for("z");
    ASSERT_OK(gb_db_pool_take(pool, &held, &err));
    char names[16][2] = {0};
    pthread_t threads[16];
    for (size_t i = 0; arrivals[i]; i++) {
        names[i][0] = arrivals[i];
        threads[i] = queue(names[i]);
    }
    gb_db_pool_give(pool, &held);
    for (size_t i = 0; arrivals[i]; i++)
        pthread_join(threads[i], NULL);
    assert_string_equal(served, expected);
    gb_db_pool_free(pool);
}

static void tenants_take_turns(void **state)
{
    (void)state;
    assert_order("aaaabbc", "abcabaa");
}

static void urgent_work_goes_first(void **state)
{
    (void)state;
    assert_order("aabQ", "Qaba");
}

static void a_flood_of_urgent_work_starves_nobody(void **state)
{
    (void)state;
    assert_order("GGGGGGqQ", "GQGGqGGG");
}

static void a_tenant_has_a_share_and_urgent_work_a_reserve(void **state)
{
    (void)state;
    open_pool(5, 1);
    gb_db_loan held[] = {loan_for("a"), loan_for("a"), loan_for("b"), loan_for("b")};
    for (size_t i = 0; i < 2; i++)
        ASSERT_OK(gb_db_pool_take(pool, &held[i], &err));
    pthread_t over_its_share = queue((char[]){"a"});
    for (size_t i = 2; i < 4; i++)
        ASSERT_OK(gb_db_pool_take(pool, &held[i], &err));
    pthread_t not_urgent = queue((char[]){"c"});
    use_once((char[]){"Q"});
    assert_string_equal(served, "Q");
    gb_db_pool_give(pool, &held[3]);
    pthread_join(not_urgent, NULL);
    assert_int_equal(gb_db_pool_count_waiting(pool), 1);
    for (size_t i = 0; i < 3; i++)
        gb_db_pool_give(pool, &held[i]);
    pthread_join(over_its_share, NULL);
    assert_string_equal(served, "Qca");
    gb_db_pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tenants_take_turns),
        cmocka_unit_test(urgent_work_goes_first),
        cmocka_unit_test(a_flood_of_urgent_work_starves_nobody),
        cmocka_unit_test(a_tenant_has_a_share_and_urgent_work_a_reserve),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
