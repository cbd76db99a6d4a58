/* Between a tar stream and the entries of the file service, in constant memory. */
#ifndef GB_WORKER_COMMON_TAR_H
#define GB_WORKER_COMMON_TAR_H

#include "wire/client/fs.h"

typedef struct gb_tar_writer gb_tar_writer;

/* Both arguments must outlive it. `fs` has begun a PACK. */
gb_tar_writer *gb_tar_writer_new(gb_fs_client *fs, gb_buffer *output);
void gb_tar_writer_free(gb_tar_writer *writer);
GB_DEFINE_AUTO(gb_tar_writer)

/* Appends a little more, and the archive's end once `fs` is done. After a failure the output ends
 * in the middle of a file or with a block that is no header, so that tar does not take it for
 * whole. */
bool gb_tar_writer_step(gb_tar_writer *writer, gb_error *err);

/* Reads an archive to the end of `input`, and sends its entries to `fs`, which has begun an UNPACK.
 * The caller finishes that. */
bool gb_tar_unpack(int input, gb_fs_client *fs, gb_error *err);

#endif
