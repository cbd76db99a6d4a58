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

/* From the sandbox's own thread, as the next two. A failure leaves the sandbox as it was. */
bool gb_snapshot_take(gb_sandbox *sandbox, const gb_capture_options *options, int stream,
                      gb_capture_info *info, gb_error *err);

/* Fills the new volume from `restore.stream`, and the scratch volume too if it can. */
bool gb_snapshot_unpack(gb_sandbox *sandbox, gb_error *err);

/* Once the mechanism has booted with `restore.info.memory` set: loads the memory. If that fails
 * and it is not required, it clears that field, and the sandbox must boot again. */
bool gb_snapshot_load_memory(gb_sandbox *sandbox, gb_error *err);

/* Tells the keeper what came back. */
bool gb_snapshot_tell_keeper(gb_sandbox *sandbox, gb_error *err);

#endif
