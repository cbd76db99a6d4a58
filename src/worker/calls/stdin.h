/* Handing a command's input from its call to the request that feeds it. */
#ifndef GB_WORKER_CALLS_STDIN_H
#define GB_WORKER_CALLS_STDIN_H

#include "worker/calls/list.h"

/* A call hands over the writing end of its command's input, and another request takes it, once,
 * with the id of the call. Taking gives -1 if no command of the lease waits for input. */
void gb_run_call_offer_stdin(gb_run_call *call, int fd);
int gb_calls_take_stdin(gb_calls *calls, const gb_run *run, char call_id[GB_ID_SIZE]);

/* The same for the call itself, which may ask first. */
bool gb_run_call_awaits_stdin(const gb_run_call *call);
int gb_run_call_take_stdin(gb_run_call *call);

/* Gives that end back and cancels the call, whose command thus never sees the end of its input. */
void gb_calls_abandon_stdin(gb_calls *calls, const char *call_id, int fd);

#endif
