/* A scratch volume, through which a snapshot's memory passes. So it has a quota, and never a name
 * on the host. The copies of one capture share its scratch volume, and can only read it. */
#ifndef GB_EXECD_SCRATCH_H
#define GB_EXECD_SCRATCH_H

#include "execd/disk.h"
#include "execd/host.h"

#include <stdatomic.h>

#define GB_SCRATCH_DIRECTORY GB_VOLUME_WORKSPACE /* where the files are */

typedef struct gb_scratch_volume {
    atomic_uint references;
    gb_disk disk;
} gb_scratch_volume;

/* One that `owner` can write to, with room for the memory of a sandbox of these limits. */
bool gb_scratch_volume_new(const gb_host *host, const gb_limits *limits, uid_t owner,
                           gb_scratch_volume **scratch, gb_error *err);

/* Both take NULL. The last release erases the volume. */
gb_scratch_volume *gb_scratch_volume_share(gb_scratch_volume *scratch);
void gb_scratch_volume_release(gb_scratch_volume **scratch);

#endif
