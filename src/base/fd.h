/* Descriptors and small files. Every descriptor is close-on-exec from its creation. These wrap
 * system calls, so they report through errno and leave the message to the caller. */
#ifndef GB_BASE_FD_H
#define GB_BASE_FD_H

#include "base/buffer.h"

#include <stdint.h>
#include <sys/types.h>

#define GB_AUTO_CLOSE GB_CLEANUP(gb_close)

/* Closes unless negative, leaves -1 behind and keeps errno. */
void gb_close(int *fd);

/* Hands a descriptor over and leaves -1 behind. */
int gb_take_fd(int *fd);

bool gb_set_nonblocking(int fd);

/* Waits for poll events, an error or a hang-up. ETIMEDOUT at the deadline. */
bool gb_wait_fd(int fd, short events, int64_t deadline);

/* Both work on blocking and non-blocking descriptors. A write to a socket raises no SIGPIPE.
 * The read returns fewer bytes than `size` only at the end of the file, and -1 on failure. */
bool gb_write_all(int fd, const void *data, size_t size);
ssize_t gb_read_full(int fd, void *data, size_t size);

/* Appends a whole file to `contents`. EFBIG above `limit` bytes. */
bool gb_read_file(int directory, const char *path, size_t limit, gb_buffer *contents);

/* Writes `text` to a file, which is made with `mode` unless that is 0. */
bool gb_write_file(int directory, const char *path, const char *text, mode_t mode);

/* Makes a directory and its missing parents, with exactly `mode` whatever the umask. */
bool gb_make_directories(const char *path, mode_t mode);

#endif
