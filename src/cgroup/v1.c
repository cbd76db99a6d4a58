/* cgroup v1: a hierarchy for each controller. Sandboxes go below the executor's own cgroups, so any
 * limit on the service covers them too. */
#include "base/error.h"
#include "cgroup/version.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#define LEAST_QUOTA_US 1000

enum {
    FREEZER,
    MEMORY,
    CPU,
    CPUACCT,
    PIDS
};

static const char *const controllers[GB_HIERARCHIES_MAX] = {
    "freezer", "memory", "cpu", "cpuacct", "pids",
};

static bool find_parents(gb_strings *parents, gb_error *err)
{
    for (size_t i = 0; i < GB_COUNT(controllers); i++) {
        GB_AUTO_FREE char *own = gb_cgroup_of_self(controllers[i]);
        if (!own)
            return GB_FAIL(err, GB_INTERNAL,
                           "the cgroup controller %s is not mounted: run `glovebox doctor`",
                           controllers[i]);
        /* In a container the mount already starts at our own cgroup. */
        GB_AUTO_FREE char *path = gb_format(GB_CGROUP_MOUNT "/%s%s", controllers[i], own);
        gb_strings_adopt(parents, access(path, F_OK) == 0
                                      ? GB_TAKE(path)
                                      : gb_format(GB_CGROUP_MOUNT "/%s", controllers[i]));
    }
    return true;
}

/* v1 refuses a quota above an ancestor's, which a container may not be able to read. */
static bool limit_cpu(const char *directory, uint64_t quota_us, gb_error *err)
{
    while (!gb_cgroup_write(directory, "cpu.cfs_quota_us", err, "%" PRIu64, quota_us)) {
        if (errno != EINVAL || quota_us <= LEAST_QUOTA_US)
            return false;
        quota_us -= quota_us / 32;
    }
    return true;
}

static bool limit(const gb_strings *directories, uint64_t cpu_quota_us, uint64_t memory_bytes,
                  uint64_t tasks, gb_error *err)
{
    char *const *at = directories->items;
    /* Where swap is not accounted, no swappiness still keeps the sandbox out of it. */
    return gb_cgroup_write(at[MEMORY], "memory.limit_in_bytes", err, "%" PRIu64, memory_bytes) &&
           (gb_cgroup_write(at[MEMORY], "memory.memsw.limit_in_bytes", err, "%" PRIu64,
                            memory_bytes) ||
            errno == ENOENT) &&
           gb_cgroup_write(at[MEMORY], "memory.swappiness", err, "0") &&
           gb_cgroup_write(at[MEMORY], "memory.oom_control", err, "0") &&
           gb_cgroup_write(at[CPU], "cpu.cfs_period_us", err, "%d", GB_CPU_PERIOD_US) &&
           limit_cpu(at[CPU], cpu_quota_us, err) &&
           gb_cgroup_write(at[PIDS], "pids.max", err, "%" PRIu64, tasks);
}

const gb_cgroup_version gb_cgroup_v1 = {
    .find_parents = find_parents,
    .limit = limit,
    .entrance = "tasks", /* Unlike cgroup.procs, it takes no lock across the whole host. */
    .threads = "tasks",
    .freezer = {FREEZER, "freezer.state"},
    .frozen = "FROZEN",
    .freezer_report = "freezer.state",
    .fully_frozen = "FROZEN",
    .thawed = "THAWED",
    .weight = {CPU, "cpu.shares"},
    .usual_weight = 1024,
    .counters[GB_COUNTER_OOM_KILLS] = {MEMORY, "memory.oom_control", {"oom_kill ", 1}},
    .counters[GB_COUNTER_MEMORY_BYTES] = {MEMORY, "memory.usage_in_bytes", {"", 1}},
    .counters[GB_COUNTER_CPU_US] = {CPUACCT, "cpuacct.usage", {"", 1000}},
};
