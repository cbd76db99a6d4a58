/* Taking one sandbox's snapshot into a file, and building a sandbox from one. Root moves the bytes
 * and reads none: the packer and the runtime's tool do that, under the sandbox's own ids. Memory
 * passes through a scratch volume, so it has a quota and never a name on the host. */
#ifndef GB_EXECD_SNAPSHOT_H
#define GB_EXECD_SNAPSHOT_H

#include "execd/sandbox.h"

/* A file with no name under state_dir, for a stream. */
bool gb_snapshot_new_file(const gb_host *host, int *file, gb_error *err);

/* Fails unless the disk under state_dir can take so much more, and keep its reserve. */
bool gb_snapshot_check_room(const gb_host *host, uint64_t bytes, gb_error *err);

/* From the sandbox's own thread, as the next. A failure leaves the sandbox as it was. */
bool gb_snapshot_capture(gb_sandbox *sandbox, const gb_capture_options *options, int stream,
                         gb_capture_info *info, gb_error *err);

/* gb_sandbox_build, from the sandbox's `restore`, whose `info` it fills in. */
bool gb_snapshot_build(gb_sandbox *sandbox, gb_error *err);

#endif
