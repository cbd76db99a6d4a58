/* The sockets that the guest listens on while a job has been given the proxy or the bridge. Their
 * connections are relayed to the keeper. At other times nothing listens, unless the whole run holds
 * a grant. */
#ifndef GB_GUEST_SERVICES_H
#define GB_GUEST_SERVICES_H

#include "guest/detours.h"
#include "guest/launch.h"
#include "wire/relay.h"

/* Every command has the same port, for background processes and tools that remember it. */
#define GB_USUAL_PROXY_PORT 13128

/* One job's. */
typedef struct gb_services {
    int listeners[GB_KEEPER_SERVICES];
    size_t slots[GB_KEEPER_SERVICES];
    int proxy_port;     /* 0 while it does not listen */
    bool borrows_proxy; /* the run's, whose connections are this job's until it ends */
    gb_detours detours;
    char *bridge_socket;
} gb_services;

#define GB_NO_SERVICES ((gb_services){.listeners = {-1, -1}})

/* Sets errno. `of_run` is the proxy that stays open between commands, once a command has asked for
 * that. A command with a proxy then uses that one. */
bool gb_services_open(gb_services *services, gb_services *of_run, const gb_launch *launch);
void gb_services_close(gb_services *services);

void gb_services_watch(gb_services *services, const gb_relay *relay, gb_watches *watches);
void gb_services_serve(gb_services *services, uint32_t job, gb_relay *relay,
                       const gb_watches *watches);

#endif
