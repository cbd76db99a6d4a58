/* The server's own database, for the few verbs that cannot go through the API. */
#ifndef GB_CLI_DATABASE_H
#define GB_CLI_DATABASE_H

#include "config/config.h"
#include "db/db.h"

/* As root, the process becomes the worker's user, who must own whatever SQLite creates. Anybody
 * else can open only PostgreSQL. `url` is from gb_read_database_url. */
bool gb_open_server_database(gb_config *config, const char *url, gb_db **db, gb_error *err);

/* Fails if removing this image, given by name or digest, would strand snapshots in the database
 * that the configuration names. A host without one has none. */
bool gb_check_no_snapshot_needs(gb_config *config, int images, const char *image, gb_error *err);

#endif
