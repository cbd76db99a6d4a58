/* One page of a list in the database, newest first. Its cost does not depend on the table's size:
 * it examines a bounded number of rows in the order of an index, and holds a bounded number of
 * bytes. So a page may be short, or empty, and still have a cursor: the id of the last row that it
 * dealt with. */
#ifndef GB_WORKER_COMMON_PAGE_H
#define GB_WORKER_COMMON_PAGE_H

#include "db/db.h"
#include "worker/common/schema.h"

#define GB_PAGE_VALUES_MAX 24
#define GB_PAGE_INDEXES_MAX 10
#define GB_PAGE_CHOICES_MAX 5

/* Rows for the table of a list's query, and for that of its reply. */
#define GB_PAGE_QUERY_FIELDS                                                                       \
    {"limit",          GB_INTEGER,   .about = "The most to return; 100 by default.",               \
     .optional = true, .minimum = 1, .maximum = 1000},                                             \
    {                                                                                              \
        "cursor", GB_STRING, .about = "The next_cursor of the page before.", .optional = true      \
    }
#define GB_PAGE_CURSOR_FIELD                                                                       \
    {                                                                                              \
        "next_cursor", GB_STRING,                                                                  \
            .about = "Null on the last page. A short or empty page need not be the last.",         \
            .nullable = true                                                                       \
    }

/* A part of an index on (prefix, column, id), or on (column, id) if `prefix_value` is NULL, that
 * holds every row of the list. On a tenant's page, all of that part must be of one tenant. */
typedef struct gb_page_index {
    const char *column;
    const char *choices[GB_PAGE_CHOICES_MAX]; /* the values that the column may have */
    const char *prefix, *prefix_value;
    const char *table; /* if not the page's */
} gb_page_index;

typedef struct gb_page {
    const char *name;    /* of the array in the reply */
    const char *table;   /* which has tenant_id, and an index on (tenant_id, id) */
    const char *id;      /* its primary key */
    const char *columns; /* for `describe`, with the id first */
    json_t *(*describe)(const gb_rows *rows, size_t row);
    const char *size; /* SQL for the bytes in a row's long columns, if it has any */
    /* The functions below set the rest. */
    const char *viewer, *tenant_id;
    char since[GB_ID_SIZE],
        before[GB_ID_SIZE]; /* bounds on the id, or empty; `since` is included */
    gb_buffer conditions;
    gb_value values[GB_PAGE_VALUES_MAX];
    size_t count;
    gb_page_index indexes[GB_PAGE_INDEXES_MAX];
    size_t index_count;
} gb_page;

#define GB_AUTO_PAGE GB_CLEANUP(gb_page_release) gb_page

/* `viewer` is the only tenant that the caller may see, and `asked` the one that it wants. Either
 * may be NULL. This comes before the other filters. */
void gb_page_of_tenant(gb_page *page, const char *viewer, const char *asked);

/* Adds a condition, in which one "?" stands for `value`. A NULL value adds none. */
void gb_page_where(gb_page *page, const char *condition, const char *value);

/* Offers an index, unless it has no choices. It filters nothing. The page takes the indexes in
 * turn, so one filter that few rows pass is enough to bring it to the end. */
void gb_page_use_index(gb_page *page, gb_page_index index);

/* Filters by run_id, and offers its index. */
void gb_page_of_run(gb_page *page, const char *run_id);

/* Writes an id that sorts after those of the list's earlier rows, and before all others. */
typedef void gb_page_id_at(int64_t wall_ms, char id[GB_ID_SIZE]);

/* Keeps the rows between the query's `since` and `until`, either of which may be missing. */
bool gb_page_of_times(gb_page *page, const json_t *query, gb_page_id_at *id_at, gb_error *err);

/* Gives {NAME: [...], "next_cursor"} for a validated query. */
bool gb_page_fetch(gb_page *page, gb_db *db, const json_t *query, json_t **reply, gb_error *err);
void gb_page_release(gb_page *page);

#endif
