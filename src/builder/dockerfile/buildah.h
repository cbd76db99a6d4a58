/* Running buildah confined, in the build's cgroup and on its network. */
#ifndef GB_BUILDER_DOCKERFILE_BUILDAH_H
#define GB_BUILDER_DOCKERFILE_BUILDAH_H

#include "builder/dockerfile/cache.h"
#include "builder/dockerfile/inputs.h"
#include "builder/dockerfile/options.h"
#include "builder/dockerfile/proxy.h"
#include "builder/dockerfile/step.h"

/* In the scratch directory. buildah sees the first as GB_BUILD_TOOLS. */
#define GB_BUILDAH_TOOLS "tools"
#define GB_BUILDAH_BASE_PREFIX "base-"

typedef struct gb_buildah {
    const gb_scratch *scratch;
    const gb_dockerfile_options *options;
    gb_build_cache cache;
    gb_cgroup cgroup;
    gb_build_proxy proxy;
    int64_t deadline;
    /* The ids of layers whose files are to be those mounted at GB_BUILDAH_BASE_PREFIX + id. */
    gb_strings stand_ins;
} gb_buildah;

#define GB_NO_BUILDAH ((gb_buildah){.cache.lock = -1, .proxy = GB_NO_BUILD_PROXY})

typedef struct gb_buildah_call {
    const char *script;           /* for sh -e, in the confined working directory */
    const char *const *arguments; /* its "$@", or NULL */
    gb_buffer *output;            /* takes its stdout, which is otherwise shown */
    /* It has the host's network and the host's settings for registries, and so must not be given
     * the Dockerfile to run. */
    bool pulls;
} gb_buildah_call;

bool gb_buildah_open(gb_buildah *buildah, const gb_scratch *scratch,
                     const gb_dockerfile_options *options, const gb_build_inputs *inputs,
                     gb_error *err);

/* Where buildah gives an error, that is the message, and the status is GB_BAD_REQUEST. */
bool gb_buildah_run(gb_buildah *buildah, gb_buildah_call call, gb_error *err);

/* Runs a script that cleans up, whatever limit the build has met. */
void gb_buildah_tidy(gb_buildah *buildah, const char *script, const char *const *arguments);

void gb_buildah_close(gb_buildah *buildah);

#endif
