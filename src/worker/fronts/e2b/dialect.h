/* E2B's API on e2b.listen, as a dialect of the HTTP server. routes/NAME.c defines
 * gb_e2b_routes_NAME, a table that ends in {0}, and the build lists them.
 *
 *   access     keys, a sandbox's tokens, and signed URLs
 *   replies    errors and streams, in the forms that the clients expect
 *   template   from a template's name to a run's settings
 *   accounts   the sandbox's users, and the paths that start at their homes
 *   entries    files and their changes, and watchers for clients that poll for those
 *   follow     a process's output and end
 *   parse      the small formats; upload has the large ones
 *
 * operations/e2b.h has a sandbox's life. */
#ifndef GB_WORKER_FRONTS_E2B_DIALECT_H
#define GB_WORKER_FRONTS_E2B_DIALECT_H

#include "worker/fronts/http/route.h"

extern const gb_dialect gb_e2b_dialect;

#endif
