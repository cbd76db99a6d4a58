/* The worker's metadata store: one SQL interface over SQLite and PostgreSQL. Safe with threads.
 *
 * Statements are written in the dialect that both share, with $1, $2 for values, and columns are
 * BIGINT or TEXT. The schema is the files in schema/, applied in order. A store that cannot be
 * reached fails with GB_STORE_UNAVAILABLE, and a full disk with GB_QUOTA_EXCEEDED. */
#ifndef GB_DB_DB_H
#define GB_DB_DB_H

#include "base/memory.h"

#include <glovebox/error.h>

typedef struct gb_db gb_db;
typedef struct gb_rows gb_rows;

typedef struct gb_value {
    enum {
        GB_VALUE_END,
        GB_VALUE_TEXT,
        GB_VALUE_NUMBER
    } kind;
    const char *text; /* valid UTF-8, or NULL for SQL's NULL */
    int64_t number;
} gb_value;

#define GB_SQL_TEXT(value) ((gb_value){GB_VALUE_TEXT, value, 0})
#define GB_SQL_NUMBER(value) ((gb_value){GB_VALUE_NUMBER, NULL, (int64_t)(value)})
#define GB_SQL_NULL GB_SQL_TEXT(NULL)
#define GB_VALUES(...) ((const gb_value[]){__VA_ARGS__, {0}})

/* PostgreSQL if `url` is set, else the SQLite file `path`. A relative path stays relative, so the
 * directories above the current one need not be searchable. It migrates an older schema after a
 * backup, and refuses a newer one. */
bool gb_db_open(const char *path, const char *url, gb_db **db, gb_error *err);
void gb_db_free(gb_db *db);
GB_DEFINE_AUTO(gb_db)

/* Runs one statement; `values` may be NULL. `rows`, if not NULL, gets all that it returned. */
bool gb_db_run(gb_db *db, const char *sql, const gb_value *values, gb_rows **rows, gb_error *err);

typedef enum gb_durability {
    GB_DB_ORDINARY, /* survives a crash of the process; gb_db_run on its own is this */
    GB_DB_SYNCED,   /* survives a loss of power too */
} gb_durability;

/* Runs `work` on a `tx` that stands in for `db`, and commits if it returns true. Transactions that
 * name the same `lock` run one after another, across all workers. */
bool gb_db_transact(gb_db *db, const char *lock, gb_durability durability,
                    bool (*work)(gb_db *tx, void *context, gb_error *err), void *context,
                    gb_error *err);

/* Runs the SELECTs of a listing on a `view` that stands in for `db`. Listings have connections of
 * their own, so nothing else waits for one. Where an index has the order that a statement asks for,
 * it is used, whatever the statistics say. */
bool gb_db_browse(gb_db *db, bool (*work)(gb_db *view, void *context, gb_error *err), void *context,
                  gb_error *err);

/* Whom a thread's statements are for. The connections are shared fairly between names. */
typedef struct gb_db_client {
    const char *name; /* usually a tenant; NULL for the server itself */
    bool urgent;      /* short work that keeps or ends a lease, or authenticates */
} gb_db_client;

/* Each holds until the end of the enclosing block. Inside another, a NULL name keeps the outer
 * one, and what was urgent stays so. */
#define GB_DB_FOR(name) GB_DB_CLIENT(name, false)
#define GB_DB_URGENTLY_FOR(name) GB_DB_CLIENT(name, true)
#define GB_DB_CLIENT(name, urgent)                                                                 \
    GB_CLEANUP(gb_db_client_restore)                                                               \
    __attribute__((unused)) gb_db_client outer_client_ = gb_db_client_enter(name, urgent)
gb_db_client gb_db_client_enter(const char *name, bool urgent);
void gb_db_client_restore(const gb_db_client *outer);

size_t gb_rows_count(const gb_rows *rows);
const char *gb_rows_text(const gb_rows *rows, size_t row, size_t column); /* NULL for NULL */
int64_t gb_rows_number(const gb_rows *rows, size_t row, size_t column);   /* 0 for NULL */
void gb_rows_free(gb_rows *rows);
GB_DEFINE_AUTO(gb_rows)

#endif
