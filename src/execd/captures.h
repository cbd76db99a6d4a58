/* The operations `capture` and `restore`, and the captures that clients hold. Each runs on its
 * request's thread, and has the sandbox's own thread do the work. */
#ifndef GB_EXECD_CAPTURES_H
#define GB_EXECD_CAPTURES_H

#include "execd/table.h"
#include "wire/link.h"

/* Answers the client, and holds the capture until the client lets go. */
bool gb_serve_capture(gb_fleet *fleet, const gb_handle *handle, json_t *request, gb_link *client,
                      gb_error *err);

/* Gets the stream that a request names or brings. The caller releases what `restore` then holds. */
bool gb_take_restore(gb_fleet *fleet, const gb_spec *spec, json_t *request, gb_link *client,
                     gb_restore *restore, gb_error *err);

#endif
