/* Bringing a database up to the program's schema. The table schema_versions lists the files that
 * have been applied. */
#ifndef GB_DB_MIGRATE_H
#define GB_DB_MIGRATE_H

#include "db/driver.h"

/* A schema is a list of these in rising order, and ends with version 0. A line "-- Only for
 * SQLite." or "-- Only for PostgreSQL." starts a section that the other skips. */
typedef struct gb_migration {
    int64_t version;
    const char *sql;
} gb_migration;

extern const gb_migration gb_db_schema[];

/* gb_db_open, for any schema. */
bool gb_db_open_with(const char *path, const char *url, const gb_migration *schema, gb_db **db,
                     gb_error *err);

/* Applies what is missing, inside a transaction that keeps other workers out. */
bool gb_db_migrate(const gb_db_driver *driver, gb_db_connection *connection,
                   const gb_migration *schema, gb_error *err);

#endif
