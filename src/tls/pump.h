/* Carries bytes both ways between a TLS session and a local stream socket, at the pace of whoever
 * reads them. It looks at none of them. SIGPIPE must be blocked or ignored. */
#ifndef GB_TLS_PUMP_H
#define GB_TLS_PUMP_H

#include "tls/context.h"

/* Returns when the peer has finished and `local` has all that it sent. A worker's pump also returns
 * as soon as `local` hangs up, whereas a door's first delivers what `local` wrote. Fails if the
 * connection breaks or goes silent. `answered` says whether anything came from the peer. */
bool gb_tls_pump(SSL *session, int local, bool *answered, gb_error *err);

#endif
