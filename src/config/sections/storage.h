/* The keys under `database` and `artifacts`. */
#ifndef GB_CONFIG_SECTIONS_STORAGE_H
#define GB_CONFIG_SECTIONS_STORAGE_H

typedef struct gb_storage_config {
    char *database_url_file; /* holds a PostgreSQL connection string; unset means SQLite */
} gb_storage_config;

#endif
