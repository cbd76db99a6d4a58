/* What runs are using now, as rows and columns for `ps` and `top`. */
#ifndef GB_CLI_USAGE_H
#define GB_CLI_USAGE_H

#include "cli/client.h"

/* The reply of GET /v1/usage. `tenant` may be NULL. */
bool gb_fetch_usage(gb_client *client, const char *tenant, size_t most, json_t **reply,
                    gb_error *err);

/* For a gb_column. Anything but a number is "-". */
char *gb_show_cpu(json_t *millicores);
char *gb_show_bytes(json_t *bytes);

/* The last characters of an id, which are enough to name it. */
char *gb_show_short_id(json_t *id);

/* Text on one line, with each run of white space as one space. */
char *gb_show_line(json_t *text);

#endif
