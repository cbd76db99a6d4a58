#include "keeper/guest.h"

#include "base/clock.h"
#include "base/text.h"
#include "keeper/executor.h"
#include "ports/values.h"
#include "wire/relay.h"
#include "workspace/volume.h"

#include <errno.h>
#include <string.h>

/* Long enough that commands in quick succession never pay for a thaw. */
#define QUIET_MS 500
#define HURRY_MS 100

gb_guest gb_guest_on(const gb_monitor_message *setup, gb_workspace *volume)
{
    return (gb_guest){
        .setup = setup, .volume = volume, .channel = gb_link_over(-1, 0), .idle = true};
}

void gb_guest_halt(gb_guest *guest)
{
    gb_ask_executor(GB_MONITOR_HALT, NULL);
    gb_link_release(&guest->channel);
    guest->channel = gb_link_over(-1, 0);
    guest->failed_boots += guest->state < GB_GUEST_RUNNING;
    guest->state = GB_GUEST_HALTED;
    guest->idle = true;
    guest->requests = guest->pauses_owed = 0;
    guest->unchanged = false;
}

void gb_guest_hurry(gb_guest *guest)
{
    if (guest->yield_at == GB_NEVER)
        gb_ask_executor(GB_MONITOR_HURRY, NULL);
    guest->yield_at = gb_now_ms() + HURRY_MS;
}

bool gb_guest_wake(gb_guest *guest)
{
    if (guest->state == GB_GUEST_HALTED) {
        int channel = -1;
        gb_guest_hurry(guest);
        gb_ask_executor(GB_MONITOR_BOOT, &channel);
        guest->channel = gb_link_over(channel, GB_WIDE_FRAME_SIZE);
        guest->state = GB_GUEST_BOOTING;
        guest->boot_by = gb_now_ms() + (int64_t)guest->setup->start_budget_seconds * 1000;
    } else if (guest->state == GB_GUEST_FROZEN) {
        gb_ask_executor(GB_MONITOR_THAW, NULL);
        guest->state = GB_GUEST_RUNNING;
    }
    guest->freeze_at = gb_now_ms() + QUIET_MS;
    return guest->state == GB_GUEST_RUNNING;
}

void gb_guest_request(gb_guest *guest, uint8_t kind, uint32_t id, const void *data, size_t size)
{
    gb_link_put(&guest->channel, kind, id, data, size);
    guest->requests++;
    guest->idle = guest->unchanged = false;
}

/* The copy's changes are counted and thrown away, so that they are no command's. */
static bool take_filled(gb_guest *guest, uint32_t cause)
{
    GB_AUTO(gb_result) *nobodys = gb_alloc(sizeof *nobodys);
    gb_error err;
    if (cause == ENOSPC)
        gb_ask_executor(GB_MONITOR_UNFIT, NULL);
    if (cause) {
        const char *text = cause < INT16_MAX ? strerrordesc_np((int)cause) : NULL;
        gb_tell_executor("cannot copy the image's project", text ? text : "no reason");
    }
    guest->filled = !cause && gb_volume_changes(guest->volume, 0, NULL, nobodys, &err);
    return guest->filled;
}

/* This runs the image's programs, so it comes after BOOTED: root has then left the runtime. Until
 * it is over, the sandbox counts as never filled, and ends if its guest does. */
static void start_warming(gb_guest *guest)
{
    const gb_monitor_message *setup = guest->setup;
    gb_warm_request request = {(uint32_t)setup->limits.pids_max,
                               (uint32_t)setup->start_budget_seconds * 1000 / 2, ""};
    GB_SET_STRING(request.modules, setup->modules);
    gb_link_put(&guest->channel, GB_CHANNEL_WARM, 0, &request, sizeof request);
    guest->state = GB_GUEST_WARMING;
    guest->filled = false;
    if (*setup->modules)
        gb_ask_executor(GB_MONITOR_YIELD, NULL);
}

static bool take_warmed(gb_guest *guest, const gb_frame *frame)
{
    if (frame->kind != GB_CHANNEL_WARMED || frame->size > GB_COMPLAINT_MAX ||
        !take_filled(guest, 0))
        return false;
    GB_AUTO_FREE char *complaint = gb_copy_bytes(frame->data, frame->size);
    GB_AUTO_FREE char *shown = gb_printable(complaint);
    if (*shown)
        gb_tell_executor("sandbox.pool_modules", shown);
    guest->warmed = true;
    guest->state = GB_GUEST_RUNNING;
    guest->freeze_at = gb_now_ms() + QUIET_MS;
    gb_ask_executor(GB_MONITOR_WARMED, NULL);
    return true;
}

bool gb_guest_take(gb_guest *guest, const gb_frame *frame)
{
    uint32_t number;
    bool is_number = gb_frame_number(frame, &number);
    if (frame->kind == GB_CHANNEL_PAUSED && guest->pauses_owed) {
        guest->pauses_owed--;
        return true;
    }
    if (guest->state == GB_GUEST_WARMING)
        return take_warmed(guest, frame);
    if (guest->state == GB_GUEST_RUNNING) {
        bool sound = frame->kind == GB_CHANNEL_IDLE && is_number && !guest->idle;
        guest->idle |= sound && number == guest->requests;
        return sound;
    }
    if (guest->state == GB_GUEST_BOOTING
            ? frame->kind != GB_CHANNEL_READY
            : guest->state != GB_GUEST_FILLING || frame->kind != GB_CHANNEL_FILLED || !is_number ||
                  !take_filled(guest, number))
        return false;
    guest->filled |= !guest->idle; /* It has come back from a snapshot, with its processes. */
    guest->state = guest->filled ? GB_GUEST_RUNNING : GB_GUEST_FILLING;
    guest->freeze_at = gb_now_ms() + QUIET_MS;
    if (guest->filled)
        gb_ask_executor(GB_MONITOR_BOOTED, NULL);
    else
        gb_link_put_number(&guest->channel, GB_CHANNEL_FILL, 0, guest->setup->restored != 0);
    if (guest->filled && guest->setup->warms && !guest->warmed)
        start_warming(guest);
    return true;
}

void gb_guest_keep_time(gb_guest *guest, bool needed, gb_watches *watches)
{
    int64_t now = gb_now_ms();
    if (guest->state > GB_GUEST_HALTED && guest->state < GB_GUEST_RUNNING) {
        if (now >= guest->boot_by)
            gb_guest_halt(guest);
        gb_watch_until(watches, guest->boot_by);
    }
    if (guest->state != GB_GUEST_RUNNING)
        return;
    bool busy = needed || !guest->idle;
    if (busy && now >= guest->yield_at) {
        gb_ask_executor(GB_MONITOR_YIELD, NULL);
        guest->yield_at = GB_NEVER;
    }
    if (busy) {
        gb_watch_until(watches, guest->yield_at);
        guest->freeze_at = GB_NEVER;
        return;
    }
    guest->freeze_at = GB_MIN(guest->freeze_at, now + QUIET_MS);
    if (now >= guest->freeze_at) {
        gb_ask_executor(GB_MONITOR_FREEZE, NULL);
        guest->state = GB_GUEST_FROZEN;
    } else {
        gb_watch_until(watches, guest->freeze_at);
    }
}
