#include "db/pool.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"

#include <string.h>

struct gb_db_pool {
    const gb_db_driver *driver;
    char *target;
    pthread_mutex_t mutex;
    pthread_cond_t vacated;
    size_t vacancies;
    bool discreet;
    gb_db_connection *idle; /* last used first, since its caches are warm */
};

gb_db_pool *gb_db_pool_new(const gb_db_driver *driver, const char *target, size_t capacity)
{
    gb_db_pool *pool = gb_alloc(sizeof *pool);
    *pool = (gb_db_pool){.driver = driver,
                         .target = gb_copy_string(target),
                         .mutex = PTHREAD_MUTEX_INITIALIZER,
                         .vacated = PTHREAD_COND_INITIALIZER,
                         .vacancies = capacity};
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

/* Takes a vacancy, with an idle connection if there is one. */
static bool reserve(gb_db_pool *pool, gb_db_connection **connection, gb_error *err)
{
    int64_t deadline = gb_now_ms() + GB_DB_TIMEOUT_MS;
    GB_LOCKED(&pool->mutex);
    while (pool->vacancies == 0)
        if (!gb_wait_until(&pool->vacated, &pool->mutex, deadline) && pool->vacancies == 0)
            return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the database is too busy: try again later");
    pool->vacancies--;
    *connection = pool->idle;
    if (pool->idle)
        pool->idle = pool->idle->next;
    return true;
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

bool gb_db_pool_take(gb_db_pool *pool, gb_db_connection **connection, gb_error *err)
{
    gb_db_connection *taken = NULL;
    if (!reserve(pool, &taken, err))
        return false;
    if (taken && !pool->driver->usable(taken))
        pool->driver->close(GB_TAKE(taken));
    if (!taken && !connect_anew(pool, &taken, err)) {
        gb_db_pool_give(pool, NULL);
        return false;
    }
    *connection = taken;
    return true;
}

void gb_db_pool_give(gb_db_pool *pool, gb_db_connection *connection)
{
    GB_LOCKED(&pool->mutex);
    if (connection) {
        connection->next = pool->idle;
        pool->idle = connection;
    }
    pool->vacancies++;
    pthread_cond_signal(&pool->vacated);
}
