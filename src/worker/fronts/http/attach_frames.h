/* The frames that an attached client sends. It is not trusted, and a frame that breaks a rule is
 * GB_BAD_REQUEST. */
#ifndef GB_WORKER_FRONTS_HTTP_ATTACH_FRAMES_H
#define GB_WORKER_FRONTS_HTTP_ATTACH_FRAMES_H

#include "config/config.h"
#include "wire/client/processes.h"

#define GB_ATTACH_REQUEST_MAX (2 * 1024 * 1024)

/* The first frame. The request has either "start", for its tool to validate, or "process_id". */
bool gb_attach_read_request(const gb_config *config, const gb_frame *frame, json_t **request,
                            gb_error *err);

/* Queues any later frame for the process. `input_ended` starts as false. */
bool gb_attach_pass_input(const gb_frame *frame, gb_process_link *process, bool *input_ended,
                          gb_error *err);

#endif
