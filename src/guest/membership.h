/* Which job each process of the sandbox belongs to, whatever its session, group or user.
 *
 * Every job has a value of the hard RLIMIT_RSS to itself. No kernel enforces that limit, children
 * inherit it, and a filter turns every attempt to change it into a success that does nothing. The
 * other ways cost more: gVisor's cgroups leak, and a subreaper is one more process for each job. */
#ifndef GB_GUEST_MEMBERSHIP_H
#define GB_GUEST_MEMBERSHIP_H

#include "base/buffer.h"

#include <seccomp.h>
#include <sys/types.h>

typedef struct gb_member_process {
    pid_t pid;
    uint64_t serial; /* of its job */
} gb_member_process;

/* Adds its rules to the guest's filter. Returns 0 or a negated errno. */
int gb_membership_add_rules(scmp_filter_ctx filter);

/* Makes the calling process a member. Safe in a child that shares our memory. */
bool gb_membership_join(uint64_t serial);

/* The serial of a process's job, or 0 for none. */
uint64_t gb_membership_of(pid_t pid);

/* Appends a gb_member_process for each process of any job, zombies included. */
bool gb_membership_list(gb_buffer *members);

/* For gb_membership_signal, it stands for all jobs. */
#define GB_EVERY_SERIAL UINT64_MAX

/* Signals a job's processes, or only those of one session unless that is 0. False once it is known
 * that there was none. */
bool gb_membership_signal(uint64_t serial, pid_t session, int signal);

/* Adds what a process uses, with the time of the children that it has waited for. */
void gb_membership_measure(pid_t pid, uint32_t *tasks, uint64_t *cpu_ms, uint64_t *memory_bytes);

/* Processes and threads, without the guest. `counter` is its cgroup's pids.current, or -1 where
 * the kernel is the sandbox's own. */
uint32_t gb_count_tasks(int counter);

#endif
