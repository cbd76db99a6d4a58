/* Turning the keeper's SPAWN into a process. */
#ifndef GB_GUEST_LAUNCH_H
#define GB_GUEST_LAUNCH_H

#include "base/strings.h"
#include "guest/accounts.h"
#include "guest/machine.h"
#include "wire/channel.h"

#include <sys/types.h>

typedef struct gb_launch {
    gb_account account;
    gb_spawn_head head;
    const char *directory; /* these three point into the frame */
    const char *user;
    const char *bridge_socket; /* empty for none */
    gb_strings argv;
    gb_strings caller_variables, environment;
    const char *search_path; /* for a bare argv[0], whatever PATH says */
} gb_launch;

bool gb_launch_read(const gb_frame *frame, gb_launch *launch);
void gb_launch_release(gb_launch *launch);

/* A program that cannot start says why on `stdio[2]`, and exits with 127 or 126 as under a shell.
 * Returns -1 only if there can be no new process. */
pid_t gb_launch_process(const gb_launch *launch, const int stdio[3], const gb_machine *machine);

#endif
