/* For a daemon that faces the network, once it holds its listener. */
#ifndef GB_CONFINE_ISOLATE_H
#define GB_CONFINE_ISOLATE_H

#include <glovebox/error.h>
#include <sys/types.h>

/* Leaves the process no network, no file outside `directory`, no privilege, and no system calls
 * but those that accept connections and reach the unix sockets there. Root becomes the given user.
 * Another user must give its own ids, and needs a kernel that lets it make a user namespace. */
bool gb_isolate(int directory, uid_t uid, gid_t gid, gb_error *err);

#endif
