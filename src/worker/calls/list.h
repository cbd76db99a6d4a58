/* The calls in flight, for the files of this directory. Each function needs the lock. */
#ifndef GB_WORKER_CALLS_LIST_H
#define GB_WORKER_CALLS_LIST_H

#include "worker/calls.h"

#include <pthread.h>

struct gb_calls {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    gb_run_call *first; /* newest first */
};

gb_run_call *gb_calls_find(const gb_calls *calls, const char *call_id);
bool gb_run_call_is_on_lease(const gb_run_call *call, const gb_run *run);

/* The first reason stays. */
void gb_calls_cancel(gb_calls *calls, gb_run_call *call, gb_kill_reason reason);

#endif
