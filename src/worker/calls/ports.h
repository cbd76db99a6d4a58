/* Connections to a TCP port inside a run's sandbox. None of them makes a sandbox, since nothing
 * would listen in a new one. */
#ifndef GB_WORKER_CALLS_PORTS_H
#define GB_WORKER_CALLS_PORTS_H

#include "wire/link.h"
#include "worker/calls/call.h"

/* The link is for wire/pump.h. GB_NOT_FOUND if nothing listens. */
bool gb_run_connect(struct gb_roster *roster, const gb_run *run, uint16_t port, gb_link *link,
                    gb_error *err);

/* Passes DATA and END between a client and such a link until both are done, or the call is
 * cancelled. `hangup` fires when the client has gone, whose last frames are still delivered. */
bool gb_tunnel_run(gb_run_call *call, gb_link *client, gb_link *sandbox, const gb_cancel *hangup,
                   gb_error *err);

#endif
