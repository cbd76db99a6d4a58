/* Carries an operation's bytes both ways between a TLS session and a local stream socket, at the
 * pace of whoever reads them. It looks at none of them. SIGPIPE must be blocked or ignored.
 *
 * A connection that is not kept carries the bare bytes of one operation. A kept one carries chunks,
 * each after its length in 4 little-endian bytes. A length of 0 is a mark.
 *
 *   worker:  mark        chunks...  mark       and again, for the next operation
 *   door:          mark  chunks...  mark
 *
 * The worker sends nothing of an operation until it has the door's first mark. So if a connection
 * has died while it was kept, the operation has not begun, and can take another. */
#ifndef GB_TLS_PUMP_H
#define GB_TLS_PUMP_H

#include "tls/context.h"

typedef struct gb_tls_outcome {
    bool answered; /* something came from the peer */
    bool reusable; /* both ends have finished, and another operation can begin */
} gb_tls_outcome;

/* The marks that begin an operation. */
bool gb_tls_send_mark(SSL *session, gb_error *err);
bool gb_tls_await_mark(SSL *session, int64_t deadline, gb_error *err);

/* Returns when the peer has finished and `local` has all that it sent. A worker's pump also returns
 * as soon as `local` hangs up, whereas a door's first delivers what `local` wrote. Fails if the
 * connection breaks or goes silent. */
bool gb_tls_pump(SSL *session, int local, gb_tls_outcome *outcome, gb_error *err);

/* In place of the pump, sends a few bytes as all that there is to say. */
void gb_tls_send_only(SSL *session, const void *data, size_t size);

#endif
