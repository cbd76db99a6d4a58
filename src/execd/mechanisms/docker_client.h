/* What the executor asks of Docker Engine. Containers have a label that names their executor. */
#ifndef GB_EXECD_MECHANISMS_DOCKER_CLIENT_H
#define GB_EXECD_MECHANISMS_DOCKER_CLIENT_H

#include "execd/sandbox.h"

/* In the executor's state: the guest's program, and a directory with a socket for each boot. */
#define GB_DOCKER_GUEST "docker-guest"
#define GB_DOCKER_SOCKETS "docker-sockets"

/* Removes an earlier executor's containers, and makes the empty image if the daemon lacks it. */
bool gb_docker_prepare_daemon(const gb_host *host, gb_error *err);

/* Starts a container, in which the guest connects to the socket named by the sandbox's id. */
bool gb_docker_run(const gb_sandbox *sandbox, gb_error *err);

/* A failure is only logged: the container runs nothing, and the daemon removes it by itself. */
void gb_docker_remove(const gb_sandbox *sandbox);

#endif
