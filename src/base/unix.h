/* Unix sockets and descriptor passing. Failures are reported through errno. */
#ifndef GB_BASE_UNIX_H
#define GB_BASE_UNIX_H

#include <stdbool.h>
#include <sys/types.h>

/* Opens the directory that holds `path`, and points `name` at the last component. Sockets are
 * named through that descriptor, so a path may be longer than sun_path, and stays usable after its
 * user has lost the right to walk it. */
int gb_open_parent(const char *path, const char **name);

int gb_unix_connect(int directory, const char *name);

/* Replaces a socket that nobody listens on. EADDRINUSE if somebody does, or another kind of file is
 * there. The socket has its owner and mode before it accepts anyone. */
int gb_unix_listen(int directory, const char *name, uid_t owner, gid_t group, mode_t mode);

/* One message of a SOCK_SEQPACKET socket, with a descriptor unless `fd` is negative. `flags` are
 * those of sendmsg. */
bool gb_send_message(int socket, const void *data, size_t size, int fd, int flags);

/* Returns the message's size, 0 at the end, or -1. A message larger than `capacity` is EMSGSIZE.
 * `fd` gets the descriptor or -1; if it is NULL, any descriptor is discarded. */
ssize_t gb_receive_message(int socket, void *data, size_t capacity, int *fd);

#endif
