/* Socket addresses, and the denylist that no configuration can change. */
#ifndef GB_EGRESS_ADDRESS_H
#define GB_EGRESS_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>

typedef union gb_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} gb_address;

/* An IPv6 address that stands for an IPv4 address is judged as that. True for other families. */
bool gb_address_denied(const gb_address *address);

/* The denied addresses that not even an operator's mirror may have, such as loopback. */
bool gb_address_is_local(const gb_address *address);

void gb_address_text(const gb_address *address, char text[INET6_ADDRSTRLEN]);

#endif
