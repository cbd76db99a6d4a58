/* Building an image from a Dockerfile, as root. The Dockerfile and its context are hostile. Only
 * buildah reads them, without host root's powers, and step.h shows how it runs a step.
 *
 *   inputs.c   the context, the Dockerfile and .dockerignore    cache.c  the layer cache
 *   bases.c    the images that FROM names                       proxy.c  the way out
 *   buildah.c  runs buildah, and watches the limits */
#ifndef GB_BUILDER_DOCKERFILE_BUILD_H
#define GB_BUILDER_DOCKERFILE_BUILD_H

#include "builder/dockerfile/options.h"

/* Shows progress on stderr, and takes over the process as gb_scratch_enter does. */
bool gb_dockerfile_build(const char *image_dir, const char *name,
                         const gb_dockerfile_options *options, char digest[GB_IMAGE_DIGEST_SIZE],
                         gb_error *err);

#endif
