/* The operator's own HTTP proxy, for a network that has no other way out. It is asked for a tunnel
 * to a destination that has already been checked, for plain HTTP too, so nothing that a client or a
 * server can read ever holds its password. Its answer is not trusted. */
#ifndef GB_EGRESS_UPSTREAM_H
#define GB_EGRESS_UPSTREAM_H

#include "egress/reason.h"

#include <glovebox/cancel.h>
#include <glovebox/egress.h>

#define GB_UPSTREAM_CREDENTIAL_MAX 768

typedef enum gb_upstream_send {
    GB_SEND_ADDRESS, /* the one that was checked */
    GB_SEND_NAME,    /* which the proxy then resolves again */
} gb_upstream_send;

extern const char *const gb_upstream_send_names[]; /* ends in NULL */

/* A plain value. All zero means that there is no such proxy. */
typedef struct gb_upstream {
    char host[GB_HOST_SIZE]; /* a name or an address, which may be private */
    uint16_t port;
    gb_upstream_send send;
    char basic[GB_UPSTREAM_CREDENTIAL_MAX / 3 * 4 + 1]; /* USER:PASSWORD in base64, or empty */
} gb_upstream;

/* Reads http://HOST:PORT. Like the next, it fails with GB_CONFIGURATION and quotes nothing. */
bool gb_upstream_read_url(const char *url, gb_upstream *upstream, gb_error *err);

/* Reads USER:PASSWORD, which may be followed by the end of a line. */
bool gb_upstream_read_credential(const char *text, gb_upstream *upstream, gb_error *err);

/* Asks the proxy at the other end of a non-blocking socket for a tunnel to `host`, which is a name
 * or an address. It reads nothing past the end of the answer. */
gb_reason gb_upstream_open_tunnel(const gb_upstream *upstream, int socket, const char *host,
                                  uint16_t port, const gb_cancel *cancel, int64_t deadline);

#endif
