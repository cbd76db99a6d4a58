/* The keys under `database`, `artifacts` and `snapshots`. */
#ifndef GB_CONFIG_SECTIONS_STORAGE_H
#define GB_CONFIG_SECTIONS_STORAGE_H

#include <stdint.h>

typedef enum gb_store_kind {
    GB_STORE_FILESYSTEM,
    GB_STORE_S3,
} gb_store_kind;

typedef struct gb_s3_config {
    char *endpoint, *bucket, *region;
    char *access_key_id_file, *secret_access_key_file, *session_token_file, *ca_file;
} gb_s3_config;

typedef struct gb_snapshot_config {
    uint64_t max_bytes, retention_days, interval_seconds;
} gb_snapshot_config;

typedef struct gb_storage_config {
    char *database_url_file; /* holds a PostgreSQL connection string; unset means SQLite */
    gb_store_kind store;
    char *directory; /* unset means inside state_dir */
    gb_s3_config s3;
    uint64_t retention_days, unclaimed_hours;
    uint64_t max_bytes, tenant_bytes;
    gb_snapshot_config snapshots;
} gb_storage_config;

#endif
