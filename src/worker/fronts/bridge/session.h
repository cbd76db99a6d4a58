/* The tool bridge: the worker's end of the socket over which one script calls other tools. Every
 * request comes from the sandbox, and is trusted no more than a stranger's.
 *
 *   session    tokens, requests and replies
 *   call       making one call, and holding the script for an approval
 *   replay     outcomes that outlast a hold
 *   writes     adding what the tools wrote to files_changed
 *   delivery   getting the script and sandbox/ into the sandbox */
#ifndef GB_WORKER_FRONTS_BRIDGE_SESSION_H
#define GB_WORKER_FRONTS_BRIDGE_SESSION_H

#include "worker/calls/command.h"
#include "worker/fronts/bridge/delivery.h"

/* Runs the script as gb_run_call_command does. If a hold runs out, it kills the script and fails
 * with GB_APPROVAL_REQUIRED. `arguments` are the tool's, for its env, timeout and approval_id. */
bool gb_run_call_script(gb_run_call *call, const gb_script *script, const json_t *arguments,
                        json_t **result, gb_error *err);

/* The same for any command. It seeks the request's consent. `sha256` is the same when the call is
 * repeated. */
bool gb_run_call_bridged(gb_run_call *call, const gb_command_request *request, const char *sha256,
                         const json_t *arguments, json_t **result, gb_error *err);

#endif
