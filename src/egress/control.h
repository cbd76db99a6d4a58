/* The messages between a keeper and its glovebox-proxy, one struct to a SOCK_SEQPACKET message.
 *
 * The executor starts `glovebox-proxy UID [UPSTREAM_URL SEND [CREDENTIAL_FILE]]` as root, in the
 * host's network namespace, with the control socket and a file of gb_proxy_lists. The proxy takes
 * its lists from that file alone, and gives up root before it reads an order. It exits with 0 when
 * the socket closes, and with 1 on a malformed order. Several grants can be open at once, and each
 * goes like this:
 *
 *   keeper:  CONNECTION...  CLOSE
 *   proxy:   DECISION, ENDED...    CLOSED
 *
 * So a keeper chooses only which of root's two lists a connection may use. It must go on reading
 * reports while it sends orders, or both can block. The proxy reads what a sandbox wrote, so the
 * keeper passes each report through gb_proxy_report_is_valid. */
#ifndef GB_EGRESS_CONTROL_H
#define GB_EGRESS_CONTROL_H

#include "egress/policy.h"
#include "egress/traffic.h"

#define GB_PROXY_CONTROL_FD 3
#define GB_PROXY_LISTS_FD 4

/* At once, for a grant; one more is refused. Each takes a thread, and a second for its lookup. */
#define GB_PROXY_CONNECTIONS_MAX 512
#define GB_PROXY_GRANTS_MAX 256

/* Both lists of a policy that allows, one after the other. The file ends with the last entry. */
typedef struct gb_proxy_lists {
    uint32_t destination_count, package_count;
    gb_destination entries[2 * GB_DESTINATIONS_MAX];
} gb_proxy_lists;

/* A sealed file of a checked policy's lists, or -1 with errno. */
int gb_proxy_lists_save(const gb_egress_policy *policy);

/* The policy points into `lists`. */
bool gb_proxy_lists_load(int file, gb_proxy_lists *lists, gb_egress_policy *policy);

typedef enum gb_proxy_order_kind {
    /* Carries a stream socket that speaks the HTTP proxy protocol. The first opens its grant. */
    GB_PROXY_CONNECTION = 1,
    GB_PROXY_CLOSE, /* ends the grant's tunnels; always acknowledged */
    GB_PROXY_RENEW, /* another call shares the grant, and gets its own count of attempts */
} gb_proxy_order_kind;

typedef struct gb_proxy_order {
    gb_proxy_order_kind kind;
    uint32_t grant; /* a number of the keeper's choice */
    uint32_t lists; /* gb_grant bits */
} gb_proxy_order;

typedef enum gb_proxy_report_kind {
    GB_PROXY_DECISION = 1, /* sent before the client sees its answer */
    GB_PROXY_CLOSED,       /* follows the grant's last report */
    GB_PROXY_ENDED,        /* an allowed connection has */
} gb_proxy_report_kind;

typedef struct gb_proxy_report {
    gb_proxy_report_kind kind;
    uint32_t grant;
    gb_egress_decision decision;
    gb_traffic traffic;
} gb_proxy_report;

/* Whether the `size` bytes received are a report whose strings end, and are printable ASCII. */
bool gb_proxy_report_is_valid(const gb_proxy_report *report, size_t size);

#endif
