#include "db/pool.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"

#include <string.h>

/* After this many urgent loans in a row, one that is not urgent gets its turn. */
#define URGENT_STREAK_MAX 4

struct gb_db_pool {
    const gb_db_driver *driver;
    char *target;
    gb_db_pool_size size;
    pthread_mutex_t mutex;
    gb_db_loan *holders;
    gb_db_loan *waiters; /* by round, and within one by arrival */
    uint64_t rounds[2];  /* of the latest loan, by whether it was urgent */
    size_t urgent_streak;
    bool discreet;
    gb_db_connection *idle; /* last used first, since its caches are warm */
};

gb_db_pool *gb_db_pool_new(const gb_db_driver *driver, const char *target, gb_db_pool_size size)
{
    gb_db_pool *pool = gb_alloc(sizeof *pool);
    *pool = (gb_db_pool){.driver = driver,
                         .target = gb_copy_string(target),
                         .size = size,
                         .mutex = PTHREAD_MUTEX_INITIALIZER};
    return pool;
}

void gb_db_pool_free(gb_db_pool *pool)
{
    if (!pool)
        return;
    while (pool->idle) {
        gb_db_connection *connection = pool->idle;
        pool->idle = connection->next;
        pool->driver->close(connection);
    }
    explicit_bzero(pool->target, strlen(pool->target));
    free(pool->target);
    free(pool);
}

static bool is_same(const gb_db_client *a, const gb_db_client *b)
{
    return a->urgent == b->urgent &&
           (a->name && b->name ? strcmp(a->name, b->name) == 0 : a->name == b->name);
}

static void unlist(gb_db_loan **list, const gb_db_loan *loan)
{
    while (*list != loan)
        list = &(*list)->next;
    *list = loan->next;
}

/* A client has one loan in each round, so a newcomer passes another's backlog. */
static void enqueue(gb_db_pool *pool, gb_db_loan *loan)
{
    loan->round = pool->rounds[loan->client.urgent];
    const gb_db_loan *lists[] = {pool->holders, pool->waiters};
    for (size_t i = 0; i < GB_COUNT(lists); i++)
        for (const gb_db_loan *other = lists[i]; other; other = other->next)
            if (other->round >= loan->round && is_same(&other->client, &loan->client))
                loan->round = other->round + 1;
    gb_db_loan **link = &pool->waiters;
    while (*link && (*link)->round <= loan->round)
        link = &(*link)->next;
    loan->next = *link;
    *link = loan;
}

/* The first waiter of one kind that may have a connection now. */
static gb_db_loan *first_in_turn(const gb_db_pool *pool, bool urgent)
{
    size_t usable = pool->size.connections - (urgent ? 0 : pool->size.reserved);
    size_t held = 0, held_by_kind = 0;
    for (const gb_db_loan *holder = pool->holders; holder; holder = holder->next) {
        held++;
        held_by_kind += holder->client.urgent == urgent;
    }
    if (held == pool->size.connections || held_by_kind == usable)
        return NULL;
    for (gb_db_loan *waiter = pool->waiters; waiter; waiter = waiter->next) {
        if (waiter->client.urgent != urgent)
            continue;
        size_t own = 0;
        for (const gb_db_loan *holder = pool->holders; holder; holder = holder->next)
            own += is_same(&holder->client, &waiter->client);
        if (!waiter->client.name || own < (usable + 1) / 2)
            return waiter;
    }
    return NULL;
}

/* Grants all the loans that it can, each with an idle connection if there is one. */
static void dispatch(gb_db_pool *pool)
{
    for (;;) {
        bool urgent = pool->urgent_streak < URGENT_STREAK_MAX;
        gb_db_loan *loan = first_in_turn(pool, urgent);
        if (!loan && !(loan = first_in_turn(pool, urgent = !urgent)))
            return;
        pool->urgent_streak = urgent ? pool->urgent_streak + 1 : 0;
        pool->rounds[urgent] = GB_MAX(pool->rounds[urgent], loan->round);
        unlist(&pool->waiters, loan);
        loan->next = pool->holders;
        pool->holders = loan;
        loan->connection = pool->idle;
        if (pool->idle)
            pool->idle = pool->idle->next;
        loan->is_granted = true;
        pthread_cond_signal(&loan->granted);
    }
}

static bool await_turn(gb_db_pool *pool, gb_db_loan *loan, gb_error *err)
{
    int64_t deadline = gb_now_ms() + GB_DB_TIMEOUT_MS;
    *loan = (gb_db_loan){loan->client, .granted = PTHREAD_COND_INITIALIZER};
    GB_LOCKED(&pool->mutex);
    enqueue(pool, loan);
    dispatch(pool);
    while (!loan->is_granted && gb_wait_until(&loan->granted, &pool->mutex, deadline))
        continue;
    if (loan->is_granted)
        return true;
    unlist(&pool->waiters, loan);
    return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the database is too busy: try again later");
}

size_t gb_db_pool_count_waiting(gb_db_pool *pool)
{
    GB_LOCKED(&pool->mutex);
    size_t count = 0;
    for (const gb_db_loan *waiter = pool->waiters; waiter; waiter = waiter->next)
        count++;
    return count;
}

void gb_db_pool_be_discreet(gb_db_pool *pool)
{
    pool->discreet = true;
}

static bool connect_anew(const gb_db_pool *pool, gb_db_connection **connection, gb_error *err)
{
    if (pool->driver->connect(pool->target, connection, err))
        return true;
    if (!pool->discreet || err->status != GB_STORE_UNAVAILABLE)
        return false;
    GB_LOG(GB_ERROR, "database.unreachable", GB_TEXT("message", err->message));
    return GB_FAIL(err, GB_STORE_UNAVAILABLE, "cannot reach the database: try again later");
}

bool gb_db_pool_take(gb_db_pool *pool, gb_db_loan *loan, gb_error *err)
{
    if (!await_turn(pool, loan, err))
        return false;
    if (loan->connection && !pool->driver->usable(loan->connection))
        pool->driver->close(GB_TAKE(loan->connection));
    if (loan->connection || connect_anew(pool, &loan->connection, err))
        return true;
    gb_db_pool_give(pool, loan);
    return false;
}

void gb_db_pool_give(gb_db_pool *pool, gb_db_loan *loan)
{
    GB_LOCKED(&pool->mutex);
    if (loan->connection) {
        loan->connection->next = pool->idle;
        pool->idle = loan->connection;
    }
    unlist(&pool->holders, loan);
    dispatch(pool);
}
