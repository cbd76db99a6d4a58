/* The keeper's hold on its guest between commands: booting, freezing and halting it. A halted
 * guest is booted again, on the same volume, when the next command comes. */
#ifndef GB_KEEPER_GUEST_H
#define GB_KEEPER_GUEST_H

#include "keeper/keeper.h"
#include "wire/channel.h"

typedef struct gb_guest {
    gb_keeper *keeper;
    gb_link channel; /* its fd is -1 while halted */
    int64_t freeze_at;
    bool frozen;
    int64_t yield_at; /* GB_NEVER once it yields */
    int proxy;        /* the control socket, or -1 */
    bool filled;      /* the workspace has had the image's project */
} gb_guest;

gb_guest gb_guest_of(gb_keeper *keeper);

/* Boots or thaws it. The usage is the baseline for the command that follows. */
bool gb_guest_wake(gb_guest *guest, gb_usage *usage, gb_error *err);

gb_usage gb_guest_halt(gb_guest *guest);

/* Work that has just begun goes before work that has gone on for a while, so that a short command
 * stays short on a busy host. The first gives the guest its full weight for a moment, and the
 * second lowers it if that moment is over. */
void gb_guest_hurry(gb_guest *guest);
void gb_guest_yield_if_due(gb_guest *guest);

/* Tends the guest until a client waits, and returns its connection. -1 once the sandbox ends. */
int gb_guest_rest(gb_guest *guest);

#endif
