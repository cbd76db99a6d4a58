#include "execd/footprint.h"

#include "base/clock.h"
#include "base/fd.h"

#include <fcntl.h>
#include <sys/statfs.h>
#include <unistd.h>

#define COUNTERS_BYTES_MAX 4096
#define STATM_RESIDENT 1
#define SAMPLE_MS 1000
#define SETTLING_MS 3000
#define RESTING_SAMPLE_MS 30000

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

void gb_footprint_resample(const gb_sandbox *sandbox, int64_t called_at,
                           gb_footprint_sample *sample)
{
    int64_t now = gb_now_ms();
    if (sample->taken_ms && now - sample->taken_ms < SAMPLE_MS)
        return;
    if (sandbox->frozen && !sample->cpu_millicores && sample->read_ms > called_at + SETTLING_MS &&
        now - sample->read_ms < RESTING_SAMPLE_MS) {
        sample->taken_ms = now;
        return;
    }
    uint64_t cpu_us = gb_cgroup_read_counter(&sandbox->cgroup, GB_COUNTER_CPU_US);
    uint64_t used_us = sample->taken_ms && cpu_us > sample->cpu_us ? cpu_us - sample->cpu_us : 0;
    uint64_t quota = sandbox->limits.workspace_bytes;
    struct statfs volume;
    uint64_t left = fstatfs(sandbox->disk.mount, &volume) == 0
                        ? volume.f_bavail * (uint64_t)volume.f_bsize
                        : quota;
    *sample =
        (gb_footprint_sample){now,
                              now,
                              cpu_us,
                              gb_cgroup_read_counter(&sandbox->cgroup, GB_COUNTER_MEMORY_BYTES),
                              quota - GB_MIN(left, quota),
                              used_us / (uint64_t)(now - sample->taken_ms)};
}

uint64_t gb_footprint_memory(const gb_sandbox *sandbox)
{
    GB_AUTO_FREE char *keeper = gb_format("/proc/%d/statm", sandbox->keeper.pid);
    return gb_cgroup_read_counter(&sandbox->cgroup, GB_COUNTER_MEMORY_BYTES) +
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

uint64_t gb_footprint_written_kib(const gb_sandbox *sandbox)
{
    GB_AUTO_FREE char *counting = gb_disk_counting_path(&sandbox->disk);
    GB_AUTO_FREE char *written = gb_disk_report_path(&sandbox->disk, "session_write_kbytes");
    return read_counter(counting, 0) ? read_counter(written, 0) : 0;
}

/* ext4 counts a failed write of data as a warning, and one of its own records as an error. */
bool gb_footprint_lost_writes(const gb_sandbox *sandbox)
{
    GB_AUTO_FREE char *warnings = gb_disk_report_path(&sandbox->disk, "warning_count");
    GB_AUTO_FREE char *errors = gb_disk_report_path(&sandbox->disk, "errors_count");
    return read_counter(warnings, 0) || read_counter(errors, 0);
}
