/* The user's processes, as process 1 of the sandbox sees them.
 *
 * To find all that one command started, whatever their session or group, each command gets a lower
 * hard RLIMIT_RSS than the one before. No kernel enforces that limit, children inherit it, and a
 * user cannot raise it. So the latest command's processes are those at or below its mark. */
#ifndef GB_GUEST_PROCESSES_H
#define GB_GUEST_PROCESSES_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>

rlim_t gb_mark_of(uint64_t command_number);

/* Processes and threads, without the guest. `counter` is its cgroup's pids.current, or -1 where
 * the kernel is the sandbox's own. */
uint32_t gb_count_tasks(int counter);

/* Sends SIGKILL to those at or below the mark. False if there was none, not even a zombie. */
bool gb_kill_marked(rlim_t mark);

#endif
