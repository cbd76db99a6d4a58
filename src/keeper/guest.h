/* The keeper's hold on its guest: booting, freezing and halting it. A halted guest is booted again,
 * on the same volume, when it is next needed. */
#ifndef GB_KEEPER_GUEST_H
#define GB_KEEPER_GUEST_H

#include "wire/channel.h"
#include "wire/monitor.h"

#include <glovebox/workspace.h>

typedef enum gb_guest_state {
    GB_GUEST_HALTED,
    GB_GUEST_BOOTING,
    GB_GUEST_FILLING, /* it copies the image's project */
    GB_GUEST_WARMING, /* in the pool, before any run */
    GB_GUEST_RUNNING,
    GB_GUEST_FROZEN,
} gb_guest_state;

typedef struct gb_guest {
    const gb_monitor_message *setup;
    gb_workspace *volume;
    gb_guest_state state;
    gb_link channel;
    bool filled; /* the workspace has had the image's project */
    bool warmed;
    bool idle;         /* it holds no process of the user's */
    uint32_t requests; /* SPAWNs and OPENs since it booted */
    uint32_t pauses_owed;
    bool unchanged; /* nothing has run in it since its memory was saved */
    uint64_t failed_boots;
    int64_t boot_by, freeze_at;
    int64_t yield_at; /* GB_NEVER once it yields */
} gb_guest;

gb_guest gb_guest_on(const gb_monitor_message *setup, gb_workspace *volume);

/* Thaws it, or starts to boot it. Returns whether it is running. */
bool gb_guest_wake(gb_guest *guest);
void gb_guest_halt(gb_guest *guest);

/* Queues a SPAWN or an OPEN. */
void gb_guest_request(gb_guest *guest, uint8_t kind, uint32_t id, const void *data, size_t size);

/* Takes READY, FILLED, WARMED, IDLE or PAUSED. False for any other frame, and for one out of turn.
 */
bool gb_guest_take(gb_guest *guest, const gb_frame *frame);

/* Work that has just begun goes before work that has gone on for a while, so that a short command
 * stays short on a busy host. This gives the guest its full weight for a moment. */
void gb_guest_hurry(gb_guest *guest);

/* Lowers its weight, freezes it or gives up on its boot, as time demands. `needed` keeps it awake.
 */
void gb_guest_keep_time(gb_guest *guest, bool needed, gb_watches *watches);

#endif
