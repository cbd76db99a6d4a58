/* The OCI bundle of a RUN step, which is the working directory. */
#ifndef GB_BUILD_RUNTIME_BUNDLE_H
#define GB_BUILD_RUNTIME_BUNDLE_H

#include <glovebox/error.h>

/* Replaces buildah's config.json with one for gVisor. Of the old one it takes only the command, its
 * user, directory and variables, the root and the vetted mounts, so that no flag of a Dockerfile
 * can change how a step is isolated. */
bool gb_step_prepare_bundle(uint64_t pids_max, gb_error *err);

#endif
