#include "keeper/pause.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "keeper/executor.h"
#include "keeper/loop.h"
#include "keeper/saved.h"
#include "workspace/volume.h"

#define GUEST_TIMEOUT_MS 10000
#define LOOK_MS 20

static bool wake_guest(gb_keeper *keeper)
{
    gb_supervisor *supervisor = &keeper->supervisor;
    uint64_t failed_boots = supervisor->guest.failed_boots;
    int64_t deadline = gb_now_ms() + (int64_t)keeper->setup.start_budget_seconds * 1000;
    while (!gb_supervisor_prepare(supervisor)) {
        if (gb_now_ms() >= deadline || supervisor->guest.failed_boots != failed_boots)
            return false;
        gb_loop_pass(keeper, -1, gb_now_ms() + LOOK_MS);
    }
    return true;
}

/* Leaves the channel empty both ways, since a snapshot does not hold what is in it. Whatever the
 * keeper has to say after PAUSE stays queued, and is of no use to a copy. */
static bool still_guest(gb_supervisor *supervisor)
{
    gb_guest *guest = &supervisor->guest;
    gb_link *channel = &guest->channel;
    gb_guest_hurry(guest);
    gb_link_put(channel, GB_CHANNEL_PAUSE, 0, NULL, 0);
    guest->pauses_owed++;
    gb_link until_pause = {.fd = channel->fd, .out = channel->out};
    channel->out = (gb_buffer){0};
    for (int64_t deadline = gb_now_ms() + GUEST_TIMEOUT_MS; guest->pauses_owed;) {
        gb_link_flush(&until_pause);
        if (gb_now_ms() >= deadline ||
            !gb_wait_fd(channel->fd, gb_link_watch(&until_pause, true).events, deadline))
            break;
        gb_supervisor_hear(supervisor);
    }
    if (guest->state != GB_GUEST_RUNNING) {
        gb_buffer_release(&until_pause.out);
        return false;
    }
    gb_buffer_append(&until_pause.out, channel->out.data, channel->out.length);
    gb_buffer_release(&channel->out);
    channel->out = until_pause.out;
    gb_link_put(channel, GB_CHANNEL_RESUME, 0, NULL, 0);
    return !guest->pauses_owed && !supervisor->halting;
}

static gb_monitor_request save(gb_keeper *keeper, int table)
{
    gb_supervisor *supervisor = &keeper->supervisor;
    gb_guest *guest = &supervisor->guest;
    bool saved = wake_guest(keeper) && still_guest(supervisor) && gb_saved_write(supervisor, table);
    bool unchanged = guest->unchanged;
    guest->unchanged = saved && guest->idle;
    return !saved      ? GB_MONITOR_PAUSED
           : unchanged ? GB_MONITOR_PAUSED_UNCHANGED
                       : GB_MONITOR_PAUSED_AND_SAVED;
}

static void put_off(int64_t *deadline, int64_t by)
{
    if (*deadline != GB_NEVER)
        *deadline += by;
}

void gb_keeper_pause(gb_keeper *keeper, int table)
{
    gb_supervisor *supervisor = &keeper->supervisor;
    gb_monitor_request request = table >= 0 ? save(keeper, table) : GB_MONITOR_PAUSED;
    int64_t from = gb_now_ms();
    gb_ask_executor(request, NULL);
    int64_t lost = gb_now_ms() - from;
    put_off(&supervisor->guest.boot_by, lost);
    put_off(&supervisor->leftovers_by, lost);
    for (gb_process *each = supervisor->table.oldest; each; each = each->next)
        if (!each->held_at)
            put_off(&each->deadline, lost);
    for (gb_session *each = keeper->sessions; each; each = each->next)
        put_off(&each->deadline, lost);
}

bool gb_keeper_take_restored(gb_keeper *keeper, gb_error *err)
{
    gb_supervisor *supervisor = &keeper->supervisor;
    gb_monitor_message message;
    GB_AUTO_CLOSE int table = -1;
    if (!gb_volume_adopt(supervisor->guest.volume, err))
        return false;
    if (gb_receive_message(GB_KEEPER_MESSAGES_FD, &message, sizeof message, &table) !=
            sizeof message ||
        message.kind != GB_MESSAGE_RESTORED)
        return GB_FAIL(err, GB_INTERNAL, "the executor has gone");
    gb_guest_wake(&supervisor->guest);
    return table < 0 || gb_saved_read(supervisor, table, err);
}
