/* Reaching Docker Engine, through Docker's own command line. The daemon is root on this host, and
 * is trusted as such. The executor runs containers with this, and `glovebox doctor` only looks. */
#ifndef GB_RUNTIMES_DOCKER_H
#define GB_RUNTIMES_DOCKER_H

#include "base/buffer.h"
#include "config/sections/sandbox.h"

#define GB_DOCKER_PATIENCE_MS 30000

/* `input` may be -1, and `output` NULL. Nobody's contexts, proxies or plugins apply. */
bool gb_docker_call(const gb_sandbox_config *config, const char *const *arguments, int input,
                    gb_buffer *output, gb_error *err);

/* Checks the client, the daemon and the kernel, as root, and describes the daemon in `found`. */
bool gb_docker_examine(const gb_sandbox_config *config, gb_buffer *found, gb_error *err);

#endif
