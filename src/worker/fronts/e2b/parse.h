/* The small formats of E2B's protocol. None of the input is trusted. */
#ifndef GB_WORKER_FRONTS_E2B_PARSE_H
#define GB_WORKER_FRONTS_E2B_PARSE_H

#include "base/json.h"

typedef struct gb_e2b_piece {
    const char *data;
    size_t size;
} gb_e2b_piece;

/* Takes one of Connect's envelopes off the front of `held`. Its message lasts until the next
 * append, and has no `data` if the envelope is not whole yet. */
bool gb_e2b_take_envelope(gb_buffer *held, size_t most, gb_e2b_piece *message, gb_error *err);

/* The name in "Basic base64(NAME:)", for free(). */
bool gb_e2b_parse_user(const char *authorization, char **user, gb_error *err);

/* A listing's filter, as an object of strings. The query's own encoding has been undone. */
bool gb_e2b_parse_metadata(const char *text, json_t **metadata, gb_error *err);

/* An absolute path with no empty name, "." or "..", for free(). One that is relative, or that
 * starts with "~/", starts at `home`. */
char *gb_e2b_resolve_path(const char *home, const char *path);

/* Reads /etc/passwd or /etc/group. `names` gets each name under its id, and `homes`, which may be
 * NULL, each home under its name. The first entry of each counts. */
void gb_e2b_parse_accounts(const char *text, size_t size, json_t *names, json_t *homes);

#endif
