/* The messages between a keeper and its glovebox-proxy, one struct to a SOCK_SEQPACKET message.
 *
 * The executor starts `glovebox-proxy UID` as root, in the host's network namespace, with the
 * control socket as descriptor 3. The proxy becomes UID and installs its filter before it reads.
 * It exits with 0 when the socket closes, and with 1 on an order that is malformed or out of turn.
 *
 *   keeper:  DESTINATION...  OPEN  CONNECTION...  CLOSE
 *   proxy:                         DECISION...           CLOSED
 *
 * The proxy trusts the keeper for the destinations, and trusts no connection. The keeper must go
 * on reading reports while it sends orders, or both can block. The proxy reads what a sandbox
 * wrote, so the keeper passes each report through gb_proxy_report_is_valid. */
#ifndef GB_EGRESS_CONTROL_H
#define GB_EGRESS_CONTROL_H

#include <glovebox/egress.h>

#define GB_PROXY_CONTROL_FD 3

/* At once; one more is refused. Each takes a thread, and a second while its name is looked up. */
#define GB_PROXY_CONNECTIONS_MAX 512

typedef enum gb_proxy_order_kind {
    GB_PROXY_DESTINATION = 1, /* adds `destination` to the next grant */
    GB_PROXY_OPEN,
    /* Carries a stream socket that speaks the HTTP proxy protocol. Outside a grant it is closed. */
    GB_PROXY_CONNECTION,
    GB_PROXY_CLOSE, /* ends every tunnel and forgets the destinations; always acknowledged */
} gb_proxy_order_kind;

typedef struct gb_proxy_order {
    gb_proxy_order_kind kind;
    gb_destination destination;
} gb_proxy_order;

typedef enum gb_proxy_report_kind {
    GB_PROXY_DECISION = 1, /* sent before the client sees its answer */
    GB_PROXY_CLOSED,       /* follows the grant's last decision */
} gb_proxy_report_kind;

typedef struct gb_proxy_report {
    gb_proxy_report_kind kind;
    gb_egress_decision decision;
} gb_proxy_report;

/* Whether the `size` bytes received are a report whose strings end, and are printable ASCII. */
bool gb_proxy_report_is_valid(const gb_proxy_report *report, size_t size);

#endif
