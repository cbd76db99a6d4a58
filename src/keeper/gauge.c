#include "keeper/gauge.h"

#include "keeper/executor.h"

#include <sys/statfs.h>
#include <unistd.h>

/* ext4 refuses a write while a few blocks are still free for its own records. */
#define FULL_BELOW_BYTES (32 * 1024)

gb_gauge_news gb_gauge_read(gb_gauge *gauge, const gb_monitor_message *setup)
{
    gb_gauge before = *gauge;
    struct statfs volume;
    bool was_read = fstatfs(GB_KEEPER_VOLUME_FD, &volume) == 0;
    for (int i = 0; was_read && i < GB_COUNTERS; i++)
        was_read =
            gb_counter_read(GB_KEEPER_COUNTERS_FD + i, &setup->counters[i], &gauge->counters[i]);
    if (!was_read) {
        gb_tell_executor("stopping", "the cgroup or the volume cannot be read");
        _exit(1);
    }
    gauge->out_of_bytes = volume.f_bavail * (uint64_t)volume.f_bsize < FULL_BELOW_BYTES;
    gauge->out_of_inodes = volume.f_ffree == 0;
    return (gb_gauge_news){
        gauge->counters[GB_COUNTER_OOM_KILLS] > before.counters[GB_COUNTER_OOM_KILLS],
        gauge->out_of_bytes > before.out_of_bytes || gauge->out_of_inodes > before.out_of_inodes,
    };
}

static bool read_counter(const gb_monitor_message *setup, gb_counter which, uint64_t *value)
{
    return gb_counter_read(GB_KEEPER_COUNTERS_FD + (int)which, &setup->counters[which], value);
}

json_t *gb_gauge_describe(const gb_monitor_message *setup)
{
    struct statfs volume;
    uint64_t cpu_us, memory_bytes;
    if (fstatfs(GB_KEEPER_VOLUME_FD, &volume) != 0 ||
        !read_counter(setup, GB_COUNTER_CPU_US, &cpu_us) ||
        !read_counter(setup, GB_COUNTER_MEMORY_BYTES, &memory_bytes))
        return NULL;
    return json_pack("{s:I, s:I, s:I, s:I}", "cpu_us", (json_int_t)cpu_us, "memory_bytes",
                     (json_int_t)memory_bytes, "disk_bytes",
                     (json_int_t)volume.f_blocks * volume.f_bsize, "disk_free_bytes",
                     (json_int_t)volume.f_bfree * volume.f_bsize);
}
