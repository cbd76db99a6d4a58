#include "keeper/run_grant.h"

#define NUMBER UINT32_MAX /* beyond the serial of any process */

void gb_run_grant_share(gb_process **held, gb_grants *grants, const gb_order *order,
                        gb_process *command)
{
    if (!*held) {
        *held = gb_alloc(sizeof **held);
        **held = (gb_process){
            .info = {.id = GB_RUN_GRANT_ID, .has_grant = true},
            .grant = {.number = NUMBER, .lists = command->grant.lists, .wants_ends = true},
        };
    }
    gb_process *self = *held;
    GB_SET_STRING(self->info.label, order->broker.run_label);
    gb_grants_renew(grants, &self->grant);
    /* The connections that wait for the broker stay, and get the newest hosts. */
    gb_brokered earlier = self->brokered;
    self->brokered = command->brokered;
    self->brokered.waiting = earlier.waiting;
    earlier.waiting = (gb_buffer){0};
    gb_brokered_release(&earlier);
    command->brokered = (gb_brokered){0};
    command->grant.lists = 0;
    command->run_grant = &self->grant;
}

void gb_run_grant_serve(gb_process *held, gb_grants *grants, bool ended)
{
    if (!held)
        return;
    if (ended) {
        gb_grants_close(grants, &held->grant);
        gb_brokered_release(&held->brokered);
        held->info.ended = !held->grant.known;
    }
    gb_brokered_sort(&held->brokered, grants, &held->grant);
}

void gb_run_grant_watch(const gb_process *held, gb_watches *watches)
{
    if (held)
        gb_brokered_watch(&held->brokered, watches);
}

void gb_run_grant_free(gb_process *held)
{
    if (!held)
        return;
    gb_brokered_release(&held->brokered);
    gb_process_free(held);
}
