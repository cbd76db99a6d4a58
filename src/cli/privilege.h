/* How a client that root started stops being root. It becomes the user behind sudo, or else nobody,
 * before it reads anything from a server. What still needs root's rights is left to brokers. */
#ifndef GB_CLI_PRIVILEGE_H
#define GB_CLI_PRIVILEGE_H

#include <glovebox/error.h>
#include <sys/types.h>

#define GB_NOBODY 65534

/* Whether this is root, and can become another user. The root of a container that has no
 * capabilities, or no other user, cannot. */
bool gb_is_privileged(void);

/* False, with the ids of nobody, unless root is acting for another user through sudo. */
bool gb_invoking_user(uid_t *uid, gid_t *gid);

/* Gives up root for good, and does nothing for any other user. Call it before starting a thread. */
bool gb_give_up_root(gb_error *err);

/* Gives up root too, but may still read and write any file under `directory`, which becomes the
 * root directory. The process can start no program and open no socket. It must hold no descriptor
 * of a directory outside. */
bool gb_confine_to_directory(int directory, gb_error *err);

#endif
