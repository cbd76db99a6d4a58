/* One page of a list in the database, newest first. The cursor is the id of the last item shown. */
#ifndef GB_WORKER_COMMON_PAGE_H
#define GB_WORKER_COMMON_PAGE_H

#include "db/db.h"
#include "worker/common/schema.h"

#define GB_PAGE_VALUES_MAX 24

/* Rows for the table of a list's query, and for that of its reply. */
#define GB_PAGE_QUERY_FIELDS                                                                       \
    {"limit",          GB_INTEGER,   .about = "How many to return; 100 by default.",               \
     .optional = true, .minimum = 1, .maximum = 1000},                                             \
    {                                                                                              \
        "cursor", GB_STRING, .about = "The next_cursor of the page before.", .optional = true      \
    }
#define GB_PAGE_CURSOR_FIELD                                                                       \
    {                                                                                              \
        "next_cursor", GB_STRING, .about = "Null on the last page.", .nullable = true              \
    }

typedef struct gb_page {
    const char *name;   /* of the array in the reply */
    const char *select; /* "SELECT ... FROM table", with the id as its first column */
    const char *id;     /* that column */
    json_t *(*describe)(const gb_rows *rows, size_t row);
    gb_buffer conditions;
    gb_value values[GB_PAGE_VALUES_MAX];
    size_t count;
} gb_page;

#define GB_AUTO_PAGE GB_CLEANUP(gb_page_release) gb_page

/* Adds a condition, in which one "?" stands for `value`. A NULL value adds none. */
void gb_page_where(gb_page *page, const char *condition, const char *value);

/* Gives {NAME: [...], "next_cursor"} for a validated query. */
bool gb_page_fetch(gb_page *page, gb_db *db, const json_t *query, json_t **reply, gb_error *err);
void gb_page_release(gb_page *page);

#endif
