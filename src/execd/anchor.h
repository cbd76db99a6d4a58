/* The executor's hold on a runtime: a glovebox-anchor, with new pid, mount, network, IPC and UTS
 * namespaces. A mechanism describes what it should mount and run. */
#ifndef GB_EXECD_ANCHOR_H
#define GB_EXECD_ANCHOR_H

#include "execd/host.h"
#include "process/spawn.h"
#include "wire/anchor.h"

typedef struct gb_anchor {
    gb_child process;
    int lifeline;
    int log;                              /* the runtime's own output, until it has booted */
    int namespaces[GB_ANCHOR_NAMESPACES]; /* of one that has the option -n, from then on */
} gb_anchor;

#define GB_NO_ANCHOR ((gb_anchor){.lifeline = -1, .log = -1, .namespaces = {-1, -1, -1}})

typedef struct gb_anchor_plan {
    gb_strings options, command;
    int fds[GB_SPAWN_FDS_MAX]; /* borrowed */
    size_t fd_count;
} gb_anchor_plan;

/* Adds an option whose value is a descriptor and `suffix`. Returns its number in the anchor. */
int gb_anchor_plan_pass(gb_anchor_plan *plan, const char *option, int fd, const char *suffix);
void gb_anchor_plan_release(gb_anchor_plan *plan);

/* The runtime runs in `cgroup`, with `channel` as its standard input. */
bool gb_anchor_start(const gb_host *host, gb_anchor_plan *plan, uid_t id, const gb_cgroup *cgroup,
                     int channel, gb_anchor *anchor, gb_error *err);

/* With -n: waits for the runtime's command to succeed, and stops listening to its output. */
bool gb_anchor_await_runtime(gb_anchor *anchor, int64_t deadline);

/* What a runtime that failed to boot said, for free(). No user's code has run in it. */
char *gb_anchor_last_words(const gb_anchor *anchor);

/* Kills all that it holds, frozen or not, and waits. It can be tried again after a failure. */
bool gb_anchor_kill(gb_anchor *anchor, const gb_cgroup *cgroup, gb_error *err);

#endif
