/* Mutual TLS 1.3 between a worker and an executor's door. A peer is whoever holds a certificate
 * from the cluster's authority for the other role. Names are not compared, since hosts come and go.
 * No root process uses this module on a connection. */
#ifndef GB_TLS_CONTEXT_H
#define GB_TLS_CONTEXT_H

#include <glovebox/error.h>
#include <openssl/ssl.h>

#define GB_TLS_HANDSHAKE_MS 3000

/* A certificate's extended key usage must hold its role's purpose, and not the other's. */
typedef enum gb_tls_role {
    GB_TLS_WORKER,   /* clientAuth */
    GB_TLS_EXECUTOR, /* serverAuth */
} gb_tls_role;

typedef struct gb_tls_files {
    const char *ca, *certificate, *key; /* all PEM */
} gb_tls_files;

/* Reads the files, and needs them no more. Both ends must name the same `protocol`, which has to
 * outlive the context. */
bool gb_tls_context(gb_tls_role role, const gb_tls_files *files, const char *protocol,
                    SSL_CTX **context, gb_error *err);

/* On a socket that does not block. A door judges the worker's certificate after the worker's side
 * of the handshake is over, so that refusal shows only in the worker's first read. */
bool gb_tls_handshake(SSL *session, int socket, int64_t deadline, gb_error *err);

/* Whether both ends can keep the connection for one operation after another, as pump.h says. */
bool gb_tls_is_kept(const SSL *session);

/* False once the peer's certificate, or one that vouches for it, has expired. */
bool gb_tls_peer_is_current(const SSL *session);

/* Says why the last call on `session` failed. Always false. */
bool gb_tls_fail(const SSL *session, gb_error *err);

#endif
