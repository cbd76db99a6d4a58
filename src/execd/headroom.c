#include "execd/headroom.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/fd.h"
#include "execd/footprint.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

#define MEMINFO_BYTES_MAX (64 * 1024)

/* Somewhat more than an idle sandbox of the default limits takes. */
#define NEW_SANDBOX_MEMORY_BYTES (32 << 20)
#define NEW_SANDBOX_DISK_BYTES (2 << 20)

static const struct {
    const char *name, *limit, *shortage;
} wording[GB_RESOURCES] = {
    [GB_MEMORY] = {"memory", "memory_bytes",
                   "the host is short of memory (sandbox.min_free_memory_bytes): finish a run, or "
                   "try again"},
    [GB_DISK] = {"disk", "workspace_bytes",
                 "the disk under state_dir is nearly full (sandbox.min_free_disk_bytes): finish a "
                 "run, or free some space"},
};

static bool find_size(const char *meminfo, const char *label, uint64_t *bytes)
{
    const char *line = strstr(meminfo, label);
    *bytes = line ? strtoull(line + strlen(label), NULL, 10) * 1024 : 0;
    return line;
}

static bool measure_memory(const gb_host *host, gb_supply *memory, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    uint64_t total, available;
    if (!gb_read_file(AT_FDCWD, "/proc/meminfo", MEMINFO_BYTES_MAX, &text) || !text.length ||
        !find_size(text.data, "MemTotal:", &total) ||
        !find_size(text.data, "MemAvailable:", &available))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot measure the host's free memory");
    *memory = (gb_supply){total, (int64_t)available, host->config->min_free_memory_bytes,
                          NEW_SANDBOX_MEMORY_BYTES};
    return true;
}

static bool measure_disk(const gb_host *host, gb_supply *disk, gb_error *err)
{
    struct statvfs state;
    if (fstatvfs(host->state, &state) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot measure the host's free disk");
    *disk = (gb_supply){state.f_blocks * state.f_frsize, (int64_t)(state.f_bavail * state.f_frsize),
                        host->config->min_free_disk_bytes, NEW_SANDBOX_DISK_BYTES};
    return true;
}

bool gb_headroom_measure(const gb_fleet *fleet, gb_supply supplies[GB_RESOURCES], gb_error *err)
{
    if (!measure_memory(fleet->host, &supplies[GB_MEMORY], err) ||
        !measure_disk(fleet->host, &supplies[GB_DISK], err))
        return false;
    for (const gb_member *member = fleet->members; member; member = member->next)
        if (member->stage == GB_BOOTING)
            for (gb_resource each = 0; each < GB_RESOURCES; each++)
                supplies[each].free -= (int64_t)supplies[each].per_sandbox;
        else if (member->stage == GB_READY && member->claimed)
            supplies[GB_DISK].free -= (int64_t)gb_footprint_unwritten(&member->sandbox);
    return true;
}

static uint64_t limit_on(gb_resource resource, const gb_limits *limits)
{
    return resource == GB_MEMORY ? limits->memory_bytes : limits->workspace_bytes;
}

static bool check_promise(const gb_fleet *fleet, gb_resource resource, uint64_t total,
                          const gb_limits *limits, gb_error *err)
{
    const gb_sandbox_config *config = fleet->host->config;
    uint64_t times = resource == GB_MEMORY ? config->memory_overcommit : config->disk_overcommit;
    uint64_t most;
    if (__builtin_mul_overflow(total, times, &most))
        return true;
    uint64_t promised = limit_on(resource, limits);
    if (promised > most)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the limit %s is more than this host may promise (sandbox.%s_overcommit): "
                       "ask for less",
                       wording[resource].limit, wording[resource].name);
    for (const gb_member *member = fleet->members; member; member = member->next)
        if (member->claimed && gb_member_holds_place(member))
            promised += limit_on(resource, &member->sandbox.limits);
    return promised <= most ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the host has promised all the %s that it may (sandbox.%s_overcommit): finish a "
                   "run, ask for a lower %s, or try again",
                   wording[resource].name, wording[resource].name, wording[resource].limit);
}

bool gb_headroom_check(const gb_fleet *fleet, const gb_limits *limits, gb_error *err)
{
    gb_supply supplies[GB_RESOURCES];
    if (!gb_headroom_measure(fleet, supplies, err))
        return false;
    for (gb_resource each = 0; each < GB_RESOURCES; each++) {
        /* Some filesystems give no size. */
        if (limits && supplies[each].total &&
            !check_promise(fleet, each, supplies[each].total, limits, err))
            return false;
        if (supplies[each].free < (int64_t)supplies[each].minimum)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "%s", wording[each].shortage);
    }
    return true;
}
