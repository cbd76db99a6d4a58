/* The calls in flight, and ending them from outside. Safe with threads. */
#ifndef GB_WORKER_CALLS_LIST_H
#define GB_WORKER_CALLS_LIST_H

#include "worker/calls/call.h"

#include <pthread.h>

typedef struct gb_calls {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    gb_run_call *first; /* newest first */
} gb_calls;

gb_calls *gb_calls_new(void);
void gb_calls_free(gb_calls *calls);

/* Cancel one call, the run's running command, every call of its ended lease, and every call. */
void gb_calls_cancel_one(gb_calls *calls, const char *call_id);
void gb_calls_interrupt(gb_calls *calls, const gb_run *run);
void gb_calls_cancel_lease(gb_calls *calls, const gb_run *run);
void gb_calls_cancel_all(gb_calls *calls, gb_kill_reason reason);

/* Cancels the calls that were admitted under a lease which `run`, as once read, shows has ended. */
void gb_calls_cancel_outdated(gb_calls *calls, const gb_run *run);

/* The calls in flight, and their runs. `call_ids` may be NULL. */
void gb_calls_list(gb_calls *calls, gb_strings *run_ids, gb_strings *call_ids);
size_t gb_calls_count(gb_calls *calls);
size_t gb_calls_count_tenant(gb_calls *calls, const char *tenant_id);
bool gb_calls_contain(gb_calls *calls, const char *call_id);

/* Binds a listed call to the lease that it has read. If that has ended since, it is cancelled. */
void gb_calls_admit(gb_calls *calls, gb_run_call *call);

/* For the files of this directory. They need the lock. */
size_t gb_calls_count_tenant_locked(const gb_calls *calls, const char *tenant_id);
bool gb_run_call_is_on_lease(const gb_run_call *call, const gb_run *run);

#endif
