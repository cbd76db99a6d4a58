/* The egress policy: which hosts a sandbox, or the worker on a tenant's behalf, may reach. */
#ifndef GLOVEBOX_EGRESS_H
#define GLOVEBOX_EGRESS_H

#include <glovebox/error.h>

#define GB_HOST_SIZE 256

typedef enum gb_egress_mode {
    GB_EGRESS_DENY,
    GB_EGRESS_ALLOWLIST,
} gb_egress_mode;

/* One host and one port. The host is a name, or "*." and a name to stand for one label. */
typedef struct gb_destination {
    char host[GB_HOST_SIZE];
    uint16_t port;
} gb_destination;

typedef struct gb_destination_list {
    const gb_destination *items;
    size_t count;
} gb_destination_list;

/* All zero denies everything. */
typedef struct gb_egress_policy {
    gb_egress_mode mode;
    gb_destination_list destinations;         /* opened by GB_GRANT_NETWORK */
    gb_destination_list package_destinations; /* opened by GB_GRANT_PACKAGES */
} gb_egress_policy;

/* Bits that say which of a policy's lists one call may use. */
typedef enum gb_grant {
    GB_GRANT_NETWORK = 1,
    GB_GRANT_PACKAGES = 2,
} gb_grant;

/* What became of one attempt to connect. */
typedef struct gb_egress_decision {
    char host[GB_HOST_SIZE]; /* printable ASCII */
    uint16_t port;
    char address[46]; /* dialled, or the one that was refused; empty if none was resolved */
    bool allowed;
    char reason[32]; /* such as "allowlisted" or "private_address" */
    int64_t at_ms;   /* since the Unix epoch */
} gb_egress_decision;

/* Reads HOST:PORT, such as "*.example.com:443". Fails with GB_CONFIGURATION and the right form. */
GB_API bool gb_destination_parse(const char *text, gb_destination *destination, gb_error *err);

/* What a sandbox would be told under the gb_grant bits. It looks up an allowed name, for at most
 * 20 seconds, and connects to nothing. */
GB_API gb_egress_decision gb_egress_check(const gb_egress_policy *policy, unsigned grant,
                                          const char *host, uint16_t port);

/* Whether `text` is an IPv4 or IPv6 address that is off the denylist. It uses no network. */
GB_API bool gb_egress_address_allowed(const char *text);

#endif
