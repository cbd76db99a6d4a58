#include "keeper/gauge.h"

#include "base/memory.h"

#include <sys/statfs.h>

/* ext4 refuses a write while a few blocks are still free for its own records. */
#define FULL_BELOW_BYTES (32 * 1024)

static bool filled_the_volume(gb_gauge *gauge)
{
    struct statfs volume;
    if (fstatfs(GB_KEEPER_VOLUME_FD, &volume) != 0)
        return true;
    bool has_bytes = volume.f_bavail * (uint64_t)volume.f_bsize >= FULL_BELOW_BYTES;
    bool has_inodes = volume.f_ffree > 0;
    gauge->had_bytes |= has_bytes;
    gauge->had_inodes |= has_inodes;
    return gauge->had_bytes != has_bytes || gauge->had_inodes != has_inodes;
}

gb_gauge gb_gauge_start(gb_usage usage)
{
    gb_gauge gauge = {.first = usage};
    gb_gauge_read(&gauge, usage);
    return gauge;
}

gb_kill_reason gb_gauge_read(gb_gauge *gauge, gb_usage usage)
{
    gauge->latest = usage;
    gauge->memory_peak_bytes = GB_MAX(gauge->memory_peak_bytes, usage.memory_bytes);
    if (usage.oom_kills > gauge->first.oom_kills)
        return GB_KILL_MEMORY;
    return filled_the_volume(gauge) ? GB_KILL_DISK : GB_NOT_KILLED;
}
