/* A paged list of the API, fetched and shown as a table. The server's text is made safe to print.
 */
#ifndef GB_CLI_LISTING_H
#define GB_CLI_LISTING_H

#include "cli/client.h"

/* Appends "&NAME=VALUE", unless the value is NULL. */
void gb_add_parameter(gb_buffer *target, const char *name, const char *value);

/* The array `name` of each page, joined, until there are `most` items. `parameters` come from
 * gb_add_parameter, or are NULL. */
bool gb_fetch_pages(gb_client *client, const char *path, const char *parameters, const char *name,
                    size_t most, json_t **items, gb_error *err);

typedef struct gb_column {
    const char *heading, *field;
    char *(*show)(json_t *value); /* for free() */
} gb_column;

/* A string or an integer, and a time without its fraction. Anything else is "-". */
char *gb_show_text(json_t *value);
char *gb_show_flag(json_t *value);
char *gb_show_second(json_t *value);

void gb_print_table(const gb_column *columns, size_t across, const json_t *rows);

/* Prints a value on one line. */
void gb_print_json(const json_t *value);

/* Prints {NAME: rows} on one line. */
void gb_print_listing(const char *name, json_t *rows);

#endif
