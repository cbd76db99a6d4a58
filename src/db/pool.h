/* A bounded set of connections, made when first needed and replaced when they break. */
#ifndef GB_DB_POOL_H
#define GB_DB_POOL_H

#include "db/driver.h"

typedef struct gb_db_pool gb_db_pool;

gb_db_pool *gb_db_pool_new(const gb_db_driver *driver, const char *target, size_t capacity);
/* Every connection must have been given back. */
void gb_db_pool_free(gb_db_pool *pool);

/* From now on, why a connection failed goes to the log alone, since it names a host and a user. */
void gb_db_pool_be_discreet(gb_db_pool *pool);

/* Waits up to GB_DB_TIMEOUT_MS for its turn. */
bool gb_db_pool_take(gb_db_pool *pool, gb_db_connection **connection, gb_error *err);
void gb_db_pool_give(gb_db_pool *pool, gb_db_connection *connection);

#endif
