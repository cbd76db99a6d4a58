/* Building an image from a Dockerfile, as root. The Dockerfile and its context are hostile. Only
 * buildah reads them, without host root's powers, and step.h shows how it runs a step.
 *
 *   inputs.c   the context, the Dockerfile and .dockerignore    cache.c  the layer cache
 *   bases.c    the images that FROM names                       proxy.c  the way out
 *   buildah.c  runs buildah, and watches the limits */
#ifndef GB_BUILDER_DOCKERFILE_BUILD_H
#define GB_BUILDER_DOCKERFILE_BUILD_H

#include "base/strings.h"
#include "builder/import.h"

#include <glovebox/egress.h>
#include <glovebox/execution.h>

typedef struct gb_dockerfile_options {
    const char *context;
    const char *file;     /* NULL for the context's own */
    const char *target;   /* a stage, or NULL for the last */
    gb_strings arguments; /* NAME=value */
    bool no_cache;
    gb_destination_list allowed;
    gb_strings upstream; /* glovebox-proxy's arguments for an upstream proxy */
    gb_limits limits;    /* its CPU, memory, processes and time, each for the whole build */
    uint64_t min_free_disk_bytes;
    gb_import_options import;
} gb_dockerfile_options;

/* Shows progress on stderr, and takes over the process as gb_scratch_enter does. */
bool gb_dockerfile_build(const char *image_dir, const char *name,
                         const gb_dockerfile_options *options, char digest[GB_IMAGE_DIGEST_SIZE],
                         gb_error *err);

#endif
