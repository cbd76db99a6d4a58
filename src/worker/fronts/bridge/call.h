/* One call that the worker makes for a script, with the rights of whoever started that. It ends
 * early if the script does. If it needs an approval, it waits for one with the script held. */
#ifndef GB_WORKER_FRONTS_BRIDGE_CALL_H
#define GB_WORKER_FRONTS_BRIDGE_CALL_H

#include "worker/calls/tool.h"

typedef struct gb_script_call {
    const gb_run_call *script;
    gb_bridge_call *request;
    const gb_tool *tool;
    json_t *arguments;
    json_t *details; /* as in gb_caller */
} gb_script_call;

/* `approval_id` is one that an earlier execution asked for, or NULL. GB_APPROVAL_REQUIRED means
 * that the hold ran out, or that the script ended during it. */
bool gb_script_call_run(const gb_script_call *call, const char *approval_id, json_t **result,
                        gb_error *err);

/* For a call whose earlier outcome will be given again: checks the scope, and audits it. */
bool gb_script_call_admit_replay(const gb_script_call *call, gb_error *err);

#endif
