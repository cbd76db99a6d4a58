/* The images that a Dockerfile names. One from a registry is pulled into the layer cache. An
 * installed one is never copied: buildah gets an image with its settings and one almost empty
 * layer, the stand-in, and the installed image is mounted over that layer's directory. */
#ifndef GB_BUILDER_DOCKERFILE_BASES_H
#define GB_BUILDER_DOCKERFILE_BASES_H

#include "builder/dockerfile/buildah.h"
#include "builder/mount.h"

#define GB_BASES_MAX 32

typedef struct gb_bases {
    gb_strings references; /* all that have been provided */
    struct gb_installed_base {
        char digest[GB_IMAGE_DIGEST_SIZE];
        char stand_in[GB_SHA256_SIZE];
        gb_base_image mounted;
    } installed[GB_BASES_MAX];
    size_t installed_count;
} gb_bases;

/* Provides the installed images whose names follow the word "from" in the text. It is a guess that
 * saves starting the build again for each, and may take too many or too few. */
bool gb_bases_guess(gb_bases *bases, gb_buildah *buildah, const char *dockerfile, gb_error *err);

/* Makes an image that buildah has missed known to it. */
bool gb_bases_provide(gb_bases *bases, gb_buildah *buildah, const char *reference, gb_error *err);

/* The digest of the installed image that a layer stands in for, or NULL. */
const char *gb_bases_find(const gb_bases *bases, const char *layer_digest);

void gb_bases_release(gb_bases *bases);

#endif
