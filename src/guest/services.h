/* The sockets that the guest listens on while a command has been given the proxy or the bridge.
 * Their connections are relayed to the keeper. At other times nothing listens. */
#ifndef GB_GUEST_SERVICES_H
#define GB_GUEST_SERVICES_H

#include "guest/launch.h"
#include "wire/relay.h"

#define GB_SERVICE_WATCHES_MAX (GB_SERVICE_COUNT + GB_STREAMS_MAX)

typedef struct gb_services {
    int listeners[GB_SERVICE_COUNT];
    int proxy_port; /* 0 while it does not listen */
    char *bridge_socket;
    gb_relay relay;
    uint32_t last_id;
} gb_services;

gb_services gb_services_over(gb_link *channel);

/* Sets errno. */
bool gb_services_open(gb_services *services, gb_launch *launch);
void gb_services_close(gb_services *services);

/* As gb_relay_watch and gb_relay_serve. */
size_t gb_services_watch(const gb_services *services, struct pollfd *watches);
void gb_services_serve(gb_services *services, const struct pollfd *watches);

#endif
