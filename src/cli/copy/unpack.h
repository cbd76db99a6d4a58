/* Reads a tar stream that a sandbox may have written. */
#ifndef GB_CLI_COPY_UNPACK_H
#define GB_CLI_COPY_UNPACK_H

#include "cli/copy/sink.h"

#define GB_TREE_ENTRIES_MAX 1000000

/* Reads `fd` to its end. The sink gets only files, directories and links, whose paths have passed
 * gb_path_check, and no more bytes than the stream held. Any other entry ends it with an error. */
bool gb_unpack_tar(int fd, const gb_sink *sink, gb_error *err);

#endif
