/* Carrying out a build's steps, as ordinary calls on its run. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_STEPS_H
#define GB_WORKER_OPERATIONS_TEMPLATES_STEPS_H

#include "worker/calls/call.h"
#include "worker/operations/templates/log.h"

#define GB_TEMPLATE_USER "user"

typedef struct gb_build_sandbox {
    gb_worker *worker;
    gb_caller caller;
    json_t *settings; /* as in catalog.h; the steps change them */
    gb_build_log log;
} gb_build_sandbox;

/* Starts the sandbox, once there is room for it, and sees to the account GB_TEMPLATE_USER. */
bool gb_build_prepare(gb_build_sandbox *sandbox, gb_error *err);

/* One step of a checked plan. */
bool gb_build_step(gb_build_sandbox *sandbox, const json_t *step, gb_error *err);

/* Leaves the settings' start command running, and waits until their ready command succeeds. */
bool gb_build_start_command(gb_build_sandbox *sandbox, gb_error *err);

#endif
