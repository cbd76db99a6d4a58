/* Connections that the keeper asks for, to a TCP port on the sandbox's loopback. */
#ifndef GB_GUEST_PORTS_H
#define GB_GUEST_PORTS_H

#include "wire/relay.h"

/* Those that are still being made. */
typedef struct gb_ports {
    struct gb_port_attempt *attempts;
} gb_ports;

/* Answers with OPENED, sooner or later. It tries 127.0.0.1 and then ::1. */
void gb_ports_connect(gb_ports *ports, gb_relay *relay, uint32_t id, uint16_t port);

void gb_ports_watch(gb_ports *ports, gb_watches *watches);
void gb_ports_serve(gb_ports *ports, gb_relay *relay, const gb_watches *watches);

#endif
