/* What the guest gives up before it runs anything, for itself and so for every command. */
#ifndef GB_GUEST_LOCKDOWN_H
#define GB_GUEST_LOCKDOWN_H

#include <glovebox/error.h>

bool gb_guest_lock_down(bool root, gb_error *err);

#endif
