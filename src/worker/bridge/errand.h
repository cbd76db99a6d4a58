/* One call that the worker makes for a script, with the rights of whoever started that. It ends
 * early if the script does. If it needs an approval, it waits for one with the script held. */
#ifndef GB_WORKER_BRIDGE_ERRAND_H
#define GB_WORKER_BRIDGE_ERRAND_H

#include "worker/tool.h"

typedef struct gb_errand {
    const gb_run_call *script;
    gb_bridge_call *request;
    const gb_tool *tool;
    json_t *arguments;
    json_t *details; /* as in gb_caller */
} gb_errand;

/* `approval_id` is one that an earlier execution asked for, or NULL. GB_APPROVAL_REQUIRED means
 * that the hold ran out, or that the script ended during it. */
bool gb_errand_run(const gb_errand *errand, const char *approval_id, json_t **result,
                   gb_error *err);

/* For a call whose earlier outcome will be given again: checks the scope, and audits it. */
bool gb_errand_admit_replay(const gb_errand *errand, gb_error *err);

#endif
