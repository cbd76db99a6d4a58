/* What a database driver implements. A connection is used by one thread at a time, and a driver's
 * own struct starts with gb_db_connection. Statements are the program's own; only values come
 * from outside. */
#ifndef GB_DB_DRIVER_H
#define GB_DB_DRIVER_H

#include "db/db.h"

/* The longest wait for a connection, a lock or the answer to a statement. */
#define GB_DB_TIMEOUT_MS 30000

typedef struct gb_db_connection {
    struct gb_db_connection *next; /* while idle in a pool */
} gb_db_connection;

typedef struct gb_db_pool_size {
    size_t connections;
    size_t reserved; /* of those, for urgent work */
} gb_db_pool_size;

typedef struct gb_db_driver {
    const char *name; /* as a schema file writes it */
    /* For listings, for lone SELECTs, and for all else. Reads never queue behind a lock. */
    gb_db_pool_size listers, readers, writers;
    bool (*connect)(const char *target, gb_db_connection **connection, gb_error *err);
    /* Whether an idle connection can take a statement. */
    bool (*usable)(gb_db_connection *connection);
    void (*close)(gb_db_connection *connection);
    bool (*run)(gb_db_connection *connection, const char *sql, const gb_value *values,
                gb_rows *rows, gb_error *err);
    /* Several statements without values, inside a transaction. They may take long. */
    bool (*script)(gb_db_connection *connection, const char *sql, gb_error *err);
    bool (*begin)(gb_db_connection *connection, const char *lock, gb_durability durability,
                  gb_error *err);
    bool (*commit)(gb_db_connection *connection, gb_error *err);
    /* Begins the transaction of gb_db_browse. */
    bool (*begin_listing)(gb_db_connection *connection, gb_error *err);
    /* Follows either begin. It rolls back whatever was not committed. */
    void (*end)(gb_db_connection *connection);
    /* Copies all committed data to a place named after `label`, inside a transaction. */
    bool (*back_up)(gb_db_connection *connection, const char *label, gb_error *err);
} gb_db_driver;

extern const gb_db_driver gb_sqlite_driver, gb_postgres_driver;

/* `values` may be NULL. */
size_t gb_values_count(const gb_value *values);

gb_rows *gb_rows_new(void);
/* Appends the next cell of a row that has `columns` of them. `text` may be NULL. */
void gb_rows_add(gb_rows *rows, size_t columns, const char *text);

#endif
