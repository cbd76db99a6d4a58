/* One command, from its start in the guest until it has exited or been killed. */
#ifndef GB_KEEPER_COMMAND_H
#define GB_KEEPER_COMMAND_H

#include "keeper/guest.h"

/* Sends output to the client as it comes, and fills the result but for its changes. `usage` is
 * from gb_guest_wake. Fails with GB_OUTCOME_UNKNOWN if the guest dies or breaks the protocol. */
bool gb_command_run(gb_guest *guest, gb_link *client, const gb_order *order, const char *directory,
                    gb_usage usage, gb_result *result, gb_error *err);

#endif
