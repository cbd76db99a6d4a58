/* The API's certificate, which SIGHUP replaces. A connection keeps the one that it began with. Safe
 * with threads. */
#ifndef GB_WORKER_FRONTS_HTTP_CERTIFICATE_H
#define GB_WORKER_FRONTS_HTTP_CERTIFICATE_H

#include "config/config.h"

#include <gnutls/gnutls.h>

/* The newest comes first. Earlier ones are kept for their connections. All zero is none. */
typedef struct gb_certificates {
    struct gb_certificate *_Atomic newest;
} gb_certificates;

/* Reads tls.certificate_file and tls.key_file. A failure changes nothing. One thread calls it. */
bool gb_certificates_load(gb_certificates *all, const gb_worker_config *config, gb_error *err);

/* Gives the newest to a session that has not begun its handshake. */
void gb_certificates_apply(const gb_certificates *all, gnutls_session_t session);

/* The newest, as PEM. */
char *gb_certificates_chain(const gb_certificates *all);
char *gb_certificates_key(const gb_certificates *all);

void gb_certificates_release(gb_certificates *all);

#endif
