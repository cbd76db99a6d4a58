/* An executor's sandboxes: whose each is, and when it ends. Safe with threads. */
#ifndef GB_EXECD_FLEET_H
#define GB_EXECD_FLEET_H

#include "execd/host.h"

#include <jansson.h>

typedef struct gb_fleet gb_fleet;

/* Starts to fill the pool. `egress` is the most that any spec may ask for. */
bool gb_fleet_open(gb_host *host, const gb_egress_policy *egress, gb_fleet **fleet, gb_error *err);
void gb_fleet_set_egress(gb_fleet *fleet, const gb_egress_policy *egress);

/* Whether a spec may ask for root. At first none may. */
void gb_fleet_allow_root(gb_fleet *fleet, bool allowed);

/* The sandbox of a handle, if it is ready for a call. It needs the fleet's mutex. */
struct gb_environment *gb_fleet_find_ready(gb_fleet *fleet, const gb_handle *handle, gb_error *err);

/* Refuses new work, and ends every sandbox. False if one could not be destroyed. */
bool gb_fleet_stop(gb_fleet *fleet);

/* Only after gb_fleet_stop has succeeded, and with no call in flight. */
void gb_fleet_free(gb_fleet *fleet);

bool gb_fleet_destroy(gb_fleet *fleet, const gb_handle *handle, gb_error *err);

/* Checks the handle, and passes a client's connection to the sandbox's keeper. */
bool gb_fleet_pass(gb_fleet *fleet, const gb_handle *handle, gb_message_kind kind, int connection,
                   gb_error *err);

/* Puts off the sandbox's reaping, or has it reaped now. False if it is gone. */
bool gb_fleet_vouch(gb_fleet *fleet, const char *environment_id, bool current);

/* As wire/status.h describes, and "queued": the sandboxes that wait for a slot to boot in. */
bool gb_fleet_status(gb_fleet *fleet, json_t **status, gb_error *err);

#endif
