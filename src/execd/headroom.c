#include "execd/headroom.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

#define MEMINFO_BYTES_MAX (64 * 1024)
#define AVAILABLE "MemAvailable:"

static bool check_memory(const gb_host *host, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    const char *line = gb_read_file(AT_FDCWD, "/proc/meminfo", MEMINFO_BYTES_MAX, &text)
                           ? strstr(text.data, AVAILABLE)
                           : NULL;
    if (!line)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot measure the host's free memory");
    uint64_t available = strtoull(line + strlen(AVAILABLE), NULL, 10) * 1024;
    return available >= host->config->min_free_memory_bytes ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the host is short of memory (sandbox.min_free_memory_bytes): finish a run, "
                   "or try again");
}

static bool check_disk(const gb_host *host, gb_error *err)
{
    struct statvfs disk;
    if (fstatvfs(host->state, &disk) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot measure the host's free disk");
    return (uint64_t)disk.f_bavail * disk.f_frsize >= host->config->min_free_disk_bytes ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the disk under state_dir is nearly full (sandbox.min_free_disk_bytes): finish "
                   "a run, or free some space");
}

bool gb_host_check_headroom(const gb_host *host, gb_error *err)
{
    return check_memory(host, err) && check_disk(host, err);
}
