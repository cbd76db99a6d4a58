/* Keys of the API, its tenants and its runs. */
#ifndef GB_CONFIG_SECTIONS_WORKER_H
#define GB_CONFIG_SECTIONS_WORKER_H

#include "base/strings.h"

#include <glovebox/error.h>
#include <netinet/in.h>

typedef struct gb_worker_config {
    gb_strings listen;
    char *e2b_listen;       /* NULL while that front is off */
    char *socket_owner;     /* the one user of each unix socket; NULL leaves them to a group */
    char *certificate_file; /* with key_file, turns on TLS for every TCP listener */
    char *key_file;
    uint64_t max_connections;
    uint64_t max_body_bytes;
    uint64_t header_seconds;
    uint64_t idle_seconds;
    uint64_t tenant_sandboxes; /* 0 for no cap but the executor's */
    uint64_t tenant_calls;
    uint64_t lease_seconds;
    uint64_t mcp_lease_seconds;
    uint64_t deadline_floor_seconds;
    uint64_t suspended_days;
    uint64_t command_bytes;
    uint64_t output_bytes;
    uint64_t stream_bytes;
    uint64_t bridge_calls;
    uint64_t approval_hold_seconds;
    uint64_t audit_retention_days;
} gb_worker_config;

/* One entry of `listen`. */
typedef struct gb_listen_address {
    const char *path; /* of a unix socket, inside the entry; NULL for TCP */
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    bool local; /* a unix socket, or loopback */
} gb_listen_address;

/* Takes unix:PATH, IPV4:PORT, [IPV6]:PORT or localhost:PORT. */
bool gb_listen_address_parse(const char *text, gb_listen_address *address);

#endif
