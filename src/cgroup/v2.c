/* cgroup v2: one hierarchy. Sandboxes go below the executor's own cgroup if systemd has delegated
 * that, and otherwise at the top, where nothing of a login session is disturbed. */
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cgroup/version.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define LEAF "/glovebox-daemons"

static bool is_delegated(const char *directory)
{
    char value = 0;
    return (getxattr(directory, "trusted.delegate", &value, 1) == 1 ||
            getxattr(directory, "user.delegate", &value, 1) == 1) &&
           value == '1';
}

static bool enable_controllers(const char *directory, gb_error *err)
{
    return gb_cgroup_write(directory, "cgroup.subtree_control", err, "+cpu +memory +pids");
}

/* A cgroup that hands controllers down may hold no process itself. */
static void move_processes_to_leaf(const char *directory)
{
    GB_AUTO_FREE char *leaf = gb_format("%s" LEAF, directory);
    GB_AUTO_FREE char *processes = gb_format("%s/cgroup.procs", directory);
    GB_AUTO_BUFFER pids = {0};
    gb_error exited;
    mkdir(leaf, 0755);
    if (gb_read_file(AT_FDCWD, processes, 1 << 20, &pids))
        for (char *lines = pids.data, *pid; (pid = strsep(&lines, "\n")) && *pid;)
            gb_cgroup_write(leaf, "cgroup.procs", &exited, "%s", pid);
}

static bool find_parents(gb_strings *parents, gb_error *err)
{
    GB_AUTO_FREE char *own = gb_cgroup_of_self("");
    GB_AUTO_FREE char *unit = gb_format(GB_CGROUP_MOUNT "%s", own ? own : "");
    if (gb_ends_with(unit, LEAF))
        unit[strlen(unit) - strlen(LEAF)] = '\0';
    const char *parent = is_delegated(unit) ? unit : GB_CGROUP_MOUNT;
    for (int attempt = 0; !enable_controllers(parent, err); attempt++) {
        if ((errno != EBUSY && errno != EOPNOTSUPP) || attempt == 3)
            return GB_WRAP(err, "the cpu, memory and pids controllers are needed (a systemd unit "
                                "needs Delegate=yes)");
        move_processes_to_leaf(parent);
    }
    gb_strings_add(parents, parent);
    return true;
}

static bool prepare_root(const gb_strings *directories, gb_error *err)
{
    return enable_controllers(directories->items[0], err);
}

static bool host_has_swap(void)
{
    GB_AUTO_BUFFER swaps = {0};
    return gb_read_file(AT_FDCWD, "/proc/swaps", 1 << 20, &swaps) && strchr(swaps.data, '/');
}

static bool limit(const gb_strings *directories, uint64_t cpu_quota_us, uint64_t memory_bytes,
                  uint64_t tasks, gb_error *err)
{
    const char *at = directories->items[0];
    return gb_cgroup_write(at, "memory.max", err, "%" PRIu64, memory_bytes) &&
           (gb_cgroup_write(at, "memory.swap.max", err, "0") || !host_has_swap()) &&
           gb_cgroup_write(at, "cpu.max", err, "%" PRIu64 " %d", cpu_quota_us, GB_CPU_PERIOD_US) &&
           gb_cgroup_write(at, "pids.max", err, "%" PRIu64, tasks);
}

const gb_cgroup_version gb_cgroup_v2 = {
    .find_parents = find_parents,
    .prepare_root = prepare_root,
    .limit = limit,
    .entrance = "cgroup.procs",
    .threads = "cgroup.threads",
    .freezer = {0, "cgroup.freeze"},
    .frozen = "1",
    .freezer_report = "cgroup.events",
    .fully_frozen = "frozen 1",
    .thawed = "0",
    .weight = {0, "cpu.weight"},
    .usual_weight = 100,
    .counters[GB_COUNTER_OOM_KILLS] = {0, "memory.events", {"oom_kill ", 1}},
    .counters[GB_COUNTER_MEMORY_BYTES] = {0, "memory.current", {"", 1}},
    .counters[GB_COUNTER_CPU_US] = {0, "cpu.stat", {"usage_usec ", 1}},
};
