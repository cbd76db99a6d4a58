/* What one sandbox takes from the host at this moment, by the kernel's own counts. Only for a
 * sandbox that is built and not being torn down. What cannot be read counts as nothing. */
#ifndef GB_EXECD_FOOTPRINT_H
#define GB_EXECD_FOOTPRINT_H

#include "execd/sandbox.h"

/* Its cgroup's, and its keeper's, which grows with the names in the workspace. */
uint64_t gb_footprint_memory(const gb_sandbox *sandbox);

typedef struct gb_footprint_sample {
    int64_t taken_ms; /* 0 before the first */
    int64_t read_ms;  /* earlier, if the figures were carried forward */
    uint64_t cpu_us, memory_bytes, disk_bytes;
    uint64_t cpu_millicores; /* since the sample before */
} gb_footprint_sample;

/* What an operator is shown. It leaves a sample as it is if that is less than a second old. A
 * frozen sandbox that was read well after its last call, at `called_at`, is seldom read again. */
void gb_footprint_resample(const gb_sandbox *sandbox, int64_t called_at,
                           gb_footprint_sample *sample);

/* What the volume has accepted and has no blocks of the host's disk for yet. */
uint64_t gb_footprint_unwritten(const gb_sandbox *sandbox);

/* What the volume has written to its device so far, or 0 if the device does not count. */
uint64_t gb_footprint_written_kib(const gb_sandbox *sandbox);

/* Whether the host's disk has refused a write that the volume had accepted. The files then look
 * right only for as long as they stay cached. */
bool gb_footprint_lost_writes(const gb_sandbox *sandbox);

#endif
