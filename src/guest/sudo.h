/* sudo, in a kernel where a setuid bit does nothing. The image's own sudo still decides, by its own
 * sudoers. This only starts it as the kernel would have: as root, with the caller's real ids.
 *
 *   the caller   runs our program as /usr/local/bin/sudo, which sends the guest a socket
 *   the guest    learns the sender from the kernel, and starts a runner as root in the sender's job
 *   the runner   takes the caller's streams, directory and arguments from the socket, and runs
 *                /usr/bin/sudo; signals go one way, and the exit status comes back
 *
 * An exec resets the effective ids to the real ones here, so a preloaded library sets them after.
 */
#ifndef GB_GUEST_SUDO_H
#define GB_GUEST_SUDO_H

#include "guest/jobs.h"

#define GB_SUDO_DIRECTORY "/run/glovebox/.sudo"
#define GB_SUDO_SOCKET GB_SUDO_DIRECTORY "/socket"
#define GB_SUDO_PROGRAM GB_SUDO_DIRECTORY "/sudo"
#define GB_SUDO_LIBRARY GB_SUDO_DIRECTORY "/real_ids.so"

/* The runner's argument, which the caller's user and group follow. */
#define GB_SUDO_RUNNER "--glovebox-runner"

/* The guest's side. Returns the socket to watch, or -1 with errno. */
int gb_sudo_open(void);

/* Once for a sandbox, puts our program ahead of the image's in PATH. */
void gb_sudo_link(void);

/* Takes one request from the socket. */
void gb_sudo_serve(int socket, gb_jobs *jobs);

/* The main function of the caller's program and of the runner, in sudo_program.c. */
int gb_sudo_main(int argc, char **argv);

#endif
