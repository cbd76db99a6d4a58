#include "worker/calls/list.h"

#include "base/lock.h"

#include <string.h>

gb_calls *gb_calls_new(void)
{
    gb_calls *calls = gb_alloc(sizeof *calls);
    pthread_mutex_init(&calls->lock, NULL);
    pthread_cond_init(&calls->changed, NULL);
    return calls;
}

void gb_calls_free(gb_calls *calls)
{
    free(calls);
}

gb_run_call *gb_calls_find(const gb_calls *calls, const char *call_id)
{
    gb_run_call *call = calls->first;
    while (call && strcmp(call->id, call_id) != 0)
        call = call->next;
    return call;
}

bool gb_run_call_is_on_lease(const gb_run_call *call, const gb_run *run)
{
    return call->admitted_epoch == run->lease_epoch && strcmp(call->caller.run_id, run->id) == 0;
}

void gb_calls_list(gb_calls *calls, gb_strings *run_ids, gb_strings *call_ids)
{
    GB_LOCKED(&calls->lock);
    for (const gb_run_call *call = calls->first; call; call = call->next) {
        if (call->admitted_epoch && !gb_strings_contain(run_ids, call->caller.run_id))
            gb_strings_add(run_ids, call->caller.run_id);
        if (call_ids)
            gb_strings_add(call_ids, call->id);
    }
}

size_t gb_calls_count(gb_calls *calls)
{
    GB_LOCKED(&calls->lock);
    size_t count = 0;
    for (const gb_run_call *call = calls->first; call; call = call->next)
        count++;
    return count;
}

bool gb_calls_contain(gb_calls *calls, const char *call_id)
{
    GB_LOCKED(&calls->lock);
    return gb_calls_find(calls, call_id);
}
