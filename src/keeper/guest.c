#include "keeper/guest.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "workspace/volume.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Long enough that commands in quick succession never pay for a thaw. */
#define QUIET_MS 500
#define ABSORB_MS 250
#define HURRY_MS 100

gb_guest gb_guest_of(gb_keeper *keeper)
{
    return (gb_guest){
        .keeper = keeper, .channel = gb_link_over(-1, 0), .freeze_at = GB_NEVER, .proxy = -1};
}

gb_usage gb_guest_halt(gb_guest *guest)
{
    gb_usage usage = gb_plead(GB_PLEA_HALT, NULL);
    gb_link_release(&guest->channel);
    guest->freeze_at = GB_NEVER;
    guest->frozen = false;
    return usage;
}

void gb_guest_hurry(gb_guest *guest)
{
    if (guest->yield_at == GB_NEVER)
        gb_plead(GB_PLEA_HURRY, NULL);
    guest->yield_at = gb_now_ms() + HURRY_MS;
}

void gb_guest_yield_if_due(gb_guest *guest)
{
    if (gb_now_ms() < guest->yield_at)
        return;
    gb_plead(GB_PLEA_YIELD, NULL);
    guest->yield_at = GB_NEVER;
}

static bool await_frame(gb_guest *guest, uint8_t kind, gb_frame *frame)
{
    int64_t deadline = gb_now_ms() + (int64_t)guest->keeper->setup.start_budget_seconds * 1000;
    while (!gb_link_next(&guest->channel, frame)) {
        gb_link_flush(&guest->channel);
        struct pollfd watches[] = {gb_link_watch(&guest->channel, true),
                                   {.fd = gb_cancel_fd(guest->keeper->ending), .events = POLLIN}};
        if (guest->channel.ended ||
            poll(watches, GB_COUNT(watches), gb_poll_timeout(deadline)) == 0 || watches[1].revents)
            return false;
        gb_link_fill(&guest->channel);
    }
    return frame->kind == kind;
}

/* The copy's changes are counted and thrown away, so that they are no command's. */
static bool fill_workspace(gb_guest *guest, gb_error *err)
{
    gb_frame frame;
    uint32_t cause;
    GB_AUTO(gb_result) *nobodys = gb_alloc(sizeof *nobodys);
    gb_link_put(&guest->channel, GB_CHANNEL_FILL, 0, NULL, 0);
    if (!await_frame(guest, GB_CHANNEL_FILLED, &frame) || !gb_frame_number(&frame, &cause))
        return false;
    if (cause == ENOSPC)
        gb_plead(GB_PLEA_UNFIT, NULL);
    if (cause)
        GB_LOG(GB_ERROR, "workspace.not_filled", GB_TEXT("message", strerrordesc_np((int)cause)));
    guest->filled = !cause && gb_volume_changes(guest->keeper->volume, 0, nobodys, err);
    return guest->filled;
}

static bool boot(gb_guest *guest, gb_usage *usage, gb_error *err)
{
    int channel = -1;
    gb_frame ready;
    gb_guest_hurry(guest);
    gb_plead(GB_PLEA_BOOT, &channel);
    guest->channel = gb_link_over(channel, GB_CHUNK_SIZE);
    if (channel < 0 || !await_frame(guest, GB_CHANNEL_READY, &ready) ||
        (!guest->filled && !fill_workspace(guest, err))) {
        gb_guest_halt(guest);
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the sandbox did not start again: try again");
    }
    *usage = gb_plead(GB_PLEA_BOOTED, NULL);
    guest->freeze_at = gb_now_ms() + QUIET_MS;
    return true;
}

bool gb_guest_wake(gb_guest *guest, gb_usage *usage, gb_error *err)
{
    if (guest->channel.fd < 0)
        return boot(guest, usage, err);
    *usage = gb_plead(guest->frozen ? GB_PLEA_THAW : GB_PLEA_USAGE, NULL);
    if (guest->frozen)
        guest->freeze_at = gb_now_ms() + QUIET_MS;
    guest->frozen = false;
    return true;
}

/* Between commands, all that a guest may say is that it is idle, once. */
static void listen_to_guest(gb_guest *guest)
{
    bool sane = true;
    for (gb_frame frame; sane && gb_link_next(&guest->channel, &frame);) {
        sane = frame.kind == GB_CHANNEL_IDLE && guest->freeze_at == GB_NEVER && !guest->frozen;
        guest->freeze_at = gb_now_ms() + QUIET_MS;
    }
    if (!sane || guest->channel.ended)
        gb_guest_halt(guest);
}

int gb_guest_rest(gb_guest *guest)
{
    gb_keeper *keeper = guest->keeper;
    for (bool asked = false;;) {
        if (guest->channel.fd >= 0)
            listen_to_guest(guest);
        int connection;
        if (asked && read(keeper->queue[0], &connection, sizeof connection) == sizeof connection) {
            keeper->waiting--;
            return connection;
        }
        if (keeper->end_reason && !keeper->waiting)
            return -1;
        if (gb_now_ms() >= guest->freeze_at) {
            gb_plead(GB_PLEA_FREEZE, NULL);
            guest->frozen = true;
            guest->freeze_at = GB_NEVER;
        }
        /* Background processes go on changing files. */
        bool busy = guest->channel.fd >= 0 && !guest->frozen && guest->freeze_at == GB_NEVER;
        int64_t next = guest->freeze_at;
        if (busy) {
            gb_volume_absorb(keeper->volume);
            gb_guest_yield_if_due(guest);
            next = GB_MIN(guest->yield_at, gb_now_ms() + ABSORB_MS);
        }
        struct pollfd watches[] = {gb_link_watch(&guest->channel, true),
                                   {.fd = keeper->queue[0], .events = POLLIN},
                                   {.fd = gb_cancel_fd(keeper->ending), .events = POLLIN}};
        poll(watches, GB_COUNT(watches), gb_poll_timeout(next));
        asked = watches[1].revents;
        if (watches[0].revents) {
            gb_link_flush(&guest->channel);
            gb_link_fill(&guest->channel);
        }
    }
}
