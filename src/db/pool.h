/* A bounded set of connections, made when first needed and replaced when they break. Urgent work
 * goes first and has some of them to itself. Clients that wait take turns, and none holds more
 * than half of those that it may use. */
#ifndef GB_DB_POOL_H
#define GB_DB_POOL_H

#include "db/driver.h"

#include <pthread.h>

typedef struct gb_db_pool gb_db_pool;

/* One use of a connection. The caller sets `client`, and keeps this until it gives it back. */
typedef struct gb_db_loan {
    gb_db_client client;
    gb_db_connection *connection;
    /* The pool's own. */
    struct gb_db_loan *next;
    uint64_t round;
    pthread_cond_t granted;
    bool is_granted;
} gb_db_loan;

gb_db_pool *gb_db_pool_new(const gb_db_driver *driver, const char *target, gb_db_pool_size size);
/* Every connection must have been given back. */
void gb_db_pool_free(gb_db_pool *pool);

/* From now on, why a connection failed goes to the log alone, since it names a host and a user. */
void gb_db_pool_be_discreet(gb_db_pool *pool);

/* Waits up to GB_DB_TIMEOUT_MS for its turn. */
bool gb_db_pool_take(gb_db_pool *pool, gb_db_loan *loan, gb_error *err);
void gb_db_pool_give(gb_db_pool *pool, gb_db_loan *loan);

size_t gb_db_pool_count_waiting(gb_db_pool *pool);

#endif
