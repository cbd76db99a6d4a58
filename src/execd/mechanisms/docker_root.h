/* Giving a container its files. Docker starts it on an empty image, and the executor then attaches
 * the sandbox's image and volume inside its mount namespace. So the daemon needs no copy of an
 * image, the host never sees either mount, and both go when the container does. */
#ifndef GB_EXECD_MECHANISMS_DOCKER_ROOT_H
#define GB_EXECD_MECHANISMS_DOCKER_ROOT_H

#include "execd/sandbox.h"

/* Directories that the container must start with. The last is a tmpfs, and stays. */
#define GB_DOCKER_IMAGE "/image"
#define GB_DOCKER_VOLUME "/volume"
#define GB_DOCKER_RUN "/run/glovebox"

/* The sandbox's anchor is the guest, which waits and has run nothing yet. */
bool gb_docker_replace_root(const gb_sandbox *sandbox, gb_error *err);

#endif
