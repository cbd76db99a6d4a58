/* The guest's side of wire/handover.h. */
#ifndef GB_GUEST_HANDOVER_H
#define GB_GUEST_HANDOVER_H

#include "wire/handover.h"

#include <glovebox/error.h>
#include <sys/types.h>

/* Leaves the channel as standard input, and the log as standard error. */
bool gb_guest_await_handover(uid_t *user, int *task_counter, gb_error *err);

#endif
