#include "execd/headroom.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/fd.h"
#include "execd/footprint.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

#define MEMINFO_BYTES_MAX (64 * 1024)

#define NEW_SANDBOX_DISK_BYTES (2 << 20)

static const char *const shortages[GB_RESOURCES] = {
    [GB_MEMORY] = "the host is short of memory (sandbox.min_free_memory_bytes): finish a run, or "
                  "try again",
    [GB_DISK] = "the disk under state_dir is nearly full (sandbox.min_free_disk_bytes): finish a "
                "run, or free some space",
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
                          GB_NEW_SANDBOX_MEMORY_BYTES};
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

bool gb_headroom_measure_host(const gb_host *host, gb_supply supplies[GB_RESOURCES], gb_error *err)
{
    return measure_memory(host, &supplies[GB_MEMORY], err) &&
           measure_disk(host, &supplies[GB_DISK], err);
}

bool gb_headroom_measure(const gb_fleet *fleet, gb_supply supplies[GB_RESOURCES], gb_error *err)
{
    if (!gb_headroom_measure_host(fleet->host, supplies, err))
        return false;
    for (const gb_environment *environment = fleet->environments; environment;
         environment = environment->next)
        if (environment->stage < GB_READY)
            for (gb_resource each = 0; each < GB_RESOURCES; each++)
                supplies[each].free -= (int64_t)supplies[each].per_sandbox;
        else if (environment->stage == GB_READY && environment->claimed)
            supplies[GB_DISK].free -= (int64_t)gb_footprint_unwritten(&environment->sandbox);
    return true;
}

bool gb_headroom_check(const gb_fleet *fleet, gb_error *err)
{
    gb_supply supplies[GB_RESOURCES];
    if (!gb_headroom_measure(fleet, supplies, err))
        return false;
    for (gb_resource each = 0; each < GB_RESOURCES; each++)
        if (supplies[each].free < (int64_t)supplies[each].minimum)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "%s", shortages[each]);
    return true;
}
