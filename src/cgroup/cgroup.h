/* A sandbox's limits on the host, the same on cgroup v1 and v2. Each executor has a directory of
 * its own, named after its state_dir, with one cgroup in it for each sandbox. */
#ifndef GB_CGROUP_CGROUP_H
#define GB_CGROUP_CGROUP_H

#include "cgroup/version.h"

#include <sys/types.h>

typedef struct gb_cgroup {
    const gb_cgroup_version *version;
    gb_strings directories; /* one for each hierarchy; none once removed */
} gb_cgroup;

/* Makes the executor's directory. First it kills and removes whatever an earlier executor recorded
 * in `state`, its own directory of state. */
bool gb_cgroup_open_root(int state, gb_cgroup *root, gb_error *err);

/* On failure the caller still calls gb_cgroup_remove. */
bool gb_cgroup_create(const gb_cgroup *root, const char *name, const gb_limits *limits,
                      gb_cgroup *cgroup, gb_error *err);

/* Opens the file of one hierarchy to which a single-threaded process writes "0" to join. */
int gb_cgroup_open_entrance(const gb_cgroup *cgroup, size_t hierarchy);

bool gb_cgroup_freeze(const gb_cgroup *cgroup, bool frozen, gb_error *err);

/* Freezing only begins there. False if some process still runs at the deadline. */
bool gb_cgroup_await_frozen(const gb_cgroup *cgroup, int64_t deadline);

/* Opens a file for gb_counter_read. Sets errno. */
int gb_cgroup_open_counter(const gb_cgroup *cgroup, gb_counter counter, gb_counter_format *format);

/* Gives 0 if the counter cannot be read. */
uint64_t gb_cgroup_read_counter(const gb_cgroup *cgroup, gb_counter counter);

/* While it yields, it has an eighth of another sandbox's weight when both want a processor. */
bool gb_cgroup_yield(const gb_cgroup *cgroup, bool yielding, gb_error *err);

/* Calls `action`, which may be NULL, on every thread, and returns their number. */
size_t gb_cgroup_each_thread(const gb_cgroup *cgroup, void (*action)(pid_t thread, void *context),
                             void *context);

/* Kills whatever is inside, and removes it. It can be tried again after a failure. */
bool gb_cgroup_remove(gb_cgroup *cgroup, gb_error *err);

#endif
