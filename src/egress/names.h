/* The grammar of hosts and ports, for the operator's lists and for what a client asks for. It runs
 * in every process that holds a policy, and trusts no input. */
#ifndef GB_EGRESS_NAMES_H
#define GB_EGRESS_NAMES_H

#include <glovebox/egress.h>

typedef enum gb_host_kind {
    GB_HOST_INVALID,
    GB_HOST_ADDRESS, /* anything that some resolver would read as a number */
    GB_HOST_NAME,
} gb_host_kind;

/* Classifies `length` bytes. `host` always gets printable ASCII, in lower case and without the
 * trailing dot. */
gb_host_kind gb_host_read(const char *text, size_t length, char host[GB_HOST_SIZE]);

/* The host of a list's entry: a name, or "*." and a name. Fails with GB_CONFIGURATION and the right
 * form. */
bool gb_pattern_read(const char *text, char pattern[GB_HOST_SIZE], gb_error *err);

/* Both come from the functions above. */
bool gb_pattern_matches(const char *pattern, const char *host);

/* Decimal digits for 1 to 65535. */
bool gb_port_read(const char *text, size_t length, uint16_t *port);

/* Finds the parts of HOST[:PORT], where HOST may be in brackets. `port` is left alone if there is
 * none. False for a malformed port. */
bool gb_authority_split(const char *text, size_t length, size_t *host_length, uint16_t *port);

/* Two labels or more, outside the domains that only private networks use. */
bool gb_host_looks_public(const char *host);

#endif
