#include "execd/footprint.h"

#include "base/fd.h"

#include <fcntl.h>
#include <sys/statfs.h>
#include <unistd.h>

#define COUNTERS_BYTES_MAX 4096
#define STATM_RESIDENT 1

/* From a file of numbers with spaces between them. */
static uint64_t read_counter(const char *path, size_t column)
{
    GB_AUTO_BUFFER text = {0};
    if (!gb_read_file(AT_FDCWD, path, COUNTERS_BYTES_MAX, &text) || !text.length)
        return 0;
    uint64_t number = 0;
    char *next = text.data;
    for (size_t i = 0; i <= column; i++)
        number = strtoull(next, &next, 10);
    return number;
}

uint64_t gb_footprint_memory(const gb_sandbox *sandbox)
{
    gb_counter_format format;
    uint64_t bytes;
    GB_AUTO_CLOSE int file =
        gb_cgroup_open_counter(&sandbox->cgroup, GB_COUNTER_MEMORY_BYTES, &format);
    GB_AUTO_FREE char *keeper = gb_format("/proc/%d/statm", sandbox->keeper.pid);
    return (gb_counter_read(file, &format, &bytes) ? bytes : 0) +
           read_counter(keeper, STATM_RESIDENT) * (uint64_t)getpagesize();
}

uint64_t gb_footprint_unwritten(const gb_sandbox *sandbox)
{
    struct statfs volume;
    if (fstatfs(sandbox->disk.mount, &volume) != 0)
        return 0;
    uint64_t covered = volume.f_bavail * (uint64_t)volume.f_bsize + gb_disk_stored(&sandbox->disk);
    return sandbox->disk.capacity - GB_MIN(covered, sandbox->disk.capacity);
}

/* ext4 counts a failed write of data as a warning, and one of its own records as an error. */
bool gb_footprint_lost_writes(const gb_sandbox *sandbox)
{
    GB_AUTO_FREE char *warnings = gb_disk_report_path(&sandbox->disk, "warning_count");
    GB_AUTO_FREE char *errors = gb_disk_report_path(&sandbox->disk, "errors_count");
    return read_counter(warnings, 0) || read_counter(errors, 0);
}
