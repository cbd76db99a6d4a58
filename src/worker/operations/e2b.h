/* The life of an E2B sandbox. It is a run with root that keeps its memory, and that ends or pauses
 * at a time which only a request moves. `settings` are those of gb_e2b_sandbox. */
#ifndef GB_WORKER_OPERATIONS_E2B_H
#define GB_WORKER_OPERATIONS_E2B_H

#include "worker/calls/call.h"
#include "worker/runs/e2b.h"

#define GB_E2B_ENVD_PORT 49983
#define GB_E2B_INTERPRETER_PORT 49999

/* The gb_grant bits that a request for the internet gets: those that need no approval. */
unsigned gb_e2b_grant(gb_worker *worker, const char *tenant_id);

/* Whom a sandbox's own tokens act for. */
gb_principal gb_e2b_owner(const gb_e2b_sandbox *sandbox);

/* Starts a run and its sandbox, or leaves neither. It adds to `run`, which has what the template
 * and the request have chosen of gb_run_settings_fields. The caller names no run. */
bool gb_e2b_create(gb_worker *worker, const gb_caller *caller, json_t *run, const json_t *settings,
                   gb_e2b_sandbox *sandbox, gb_error *err);

/* Finds one of the principal's that has not ended, and checks the scope. The rest take such a one.
 */
bool gb_e2b_open(gb_worker *worker, const gb_principal *principal, const char *id,
                 gb_e2b_sandbox *sandbox, gb_error *err);

/* GB_RUN_NOT_ACTIVE if it is paused. */
bool gb_e2b_check_running(const gb_e2b_sandbox *sandbox, gb_error *err);

bool gb_e2b_kill(gb_worker *worker, const gb_principal *principal, const gb_e2b_sandbox *sandbox,
                 gb_error *err);
bool gb_e2b_pause(gb_worker *worker, const gb_principal *principal, gb_e2b_sandbox *sandbox,
                  bool memory, gb_error *err);
bool gb_e2b_set_timeout(gb_worker *worker, const gb_principal *principal, gb_e2b_sandbox *sandbox,
                        uint64_t seconds, gb_error *err);

/* Resumes it if it is paused, with or without its `memory`, and gives it at least `seconds`. */
bool gb_e2b_connect(gb_worker *worker, const gb_caller *caller, gb_e2b_sandbox *sandbox,
                    uint64_t seconds, bool memory, gb_error *err);

/* Resumes it if it is paused and has "auto_resume". Then as gb_e2b_check_running. */
bool gb_e2b_wake(gb_worker *worker, gb_cancel *cancel, gb_e2b_sandbox *sandbox, gb_error *err);

/* Makes all the copies or none. */
bool gb_e2b_fork(gb_worker *worker, const gb_caller *caller, const gb_e2b_sandbox *sandbox,
                 uint64_t count, uint64_t seconds, gb_e2b_list *copies, gb_error *err);

/* What the label PORT-ID stands for at the ingress, or else GB_NOT_FOUND. A visit also wakes it. */
bool gb_e2b_find_port(gb_worker *worker, const char *label, gb_run *run, uint16_t *port,
                      gb_error *err);
bool gb_e2b_visit_port(gb_worker *worker, const char *label, gb_cancel *cancel, gb_run *run,
                       uint16_t *port, gb_error *err);

/* Ends or pauses those whose time has run out, and keeps the leases of the others. */
bool gb_e2b_keep_time(gb_worker *worker, gb_error *err);

#endif
