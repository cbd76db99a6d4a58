/* What the process tools and the attach route share. Only a start provisions a sandbox. */
#ifndef GB_WORKER_CALLS_PROCESSES_H
#define GB_WORKER_CALLS_PROCESSES_H

#include "wire/client/processes.h"
#include "worker/calls/call.h"

/* What a caller gives process.start in order to be attached from the first byte of output. */
typedef struct gb_attachment {
    bool kill_on_detach;
    gb_process_link process;
} gb_attachment;

extern const char *const gb_process_states[]; /* by whether it has ended; ends in NULL */
extern const gb_field gb_terminal_fields[];

#define GB_PROCESS_ID_FIELD                                                                        \
    {                                                                                              \
        "process_id", GB_STRING, .audited = true, .minimum = 1, .maximum = GB_ID_SIZE - 1          \
    }

/* GB_TERMINAL_SIZE of the member "terminal", or 0. */
uint32_t gb_terminal_size(const json_t *arguments);

/* Gives the port, and names the arguments' "process_id" in the request. */
bool gb_run_call_find_process(gb_run_call *call, const json_t *arguments, gb_execution **port,
                              gb_process_request *request, gb_error *err);

/* Opens a link for the input of that process. */
bool gb_run_call_open_input(gb_run_call *call, const json_t *arguments, gb_process_link *link,
                            gb_error *err);

/* {state, exit_code, killed_by} */
json_t *gb_process_outcome(const gb_process_info *process, bool ended);

/* That and the rest of a whole result, but for the output. The caller confirms the link. */
bool gb_run_call_describe_process(gb_run_call *call, const gb_process_link *link, json_t **result,
                                  gb_error *err);

#endif
