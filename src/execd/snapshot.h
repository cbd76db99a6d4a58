/* Taking one sandbox's snapshot into a file, and building a sandbox from one. Root moves the bytes
 * and reads none: the packer and the runtime's tool do that, under the sandbox's own ids. */
#ifndef GB_EXECD_SNAPSHOT_H
#define GB_EXECD_SNAPSHOT_H

#include "execd/sandbox.h"

/* A file with no name under state_dir, for a stream. */
bool gb_snapshot_new_file(const gb_host *host, int *file, gb_error *err);

/* From the sandbox's own thread, as the next. Whatever the outcome, the sandbox is as
 * it was once gb_sandbox_go_on has been called. */
bool gb_snapshot_capture(gb_sandbox *sandbox, const gb_capture_options *options, int stream,
                         gb_capture_info *info, gb_error *err);

/* gb_sandbox_build, from the sandbox's `restore`, whose `info` it fills in. */
bool gb_snapshot_build(gb_sandbox *sandbox, gb_error *err);

#endif
