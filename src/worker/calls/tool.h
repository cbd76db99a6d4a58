/* The tools. tools/NAME.c defines gb_tool_NAME, and the build lists them. Calling one does not
 * depend on a protocol, and works while a command of the same run is running. */
#ifndef GB_WORKER_CALLS_TOOL_H
#define GB_WORKER_CALLS_TOOL_H

#include "worker/calls/call.h"

/* The last row of every result's table. */
#define GB_TRUST_FIELD                                                                             \
    {                                                                                              \
        "trust", GB_STRING, .choices = gb_trust_names,                                             \
                            .about = "INTERNAL_TOOL if the tools wrote all that this shows."       \
    }

extern const char *const gb_trust_names[]; /* by gb_trust; ends in NULL */

typedef struct gb_tool {
    const char *name;
    const char *description; /* for a model to read */
    gb_scope scope;
    const char *side_effect; /* such as "CODE_EXECUTION" */
    const char *risk;        /* "LOW", "MEDIUM" or "HIGH" */
    const char *idempotency; /* "READ_ONLY", "IDEMPOTENT" or "NON_IDEMPOTENT" */
    const gb_field *arguments;
    const gb_field *result;
    /* The arguments are valid. A result with no "trust" is labelled EXTERNAL_UNTRUSTED. */
    bool (*run)(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err);
} gb_tool;

extern const gb_tool *const gb_tools[]; /* ends in NULL */

/* What all the tools of tenants' MCP servers share. See remote_tool.h. */
extern const gb_tool gb_remote_tool;

/* Checks the scope, the run and the arguments, runs the tool, and records the call. A call that
 * has to ask for an approval suspends its run. An optional argument that is empty is removed. */
bool gb_tool_call(gb_worker *worker, const gb_caller *caller, const char *name, json_t *arguments,
                  json_t **result, gb_error *err);

/* For an argument that is a path in the workspace: its field's check, and its bytes for free(). */
bool gb_tool_check_path(const gb_config *config, const json_t *value, gb_error *err);
char *gb_tool_path(const json_t *arguments, const char *name);

#endif
