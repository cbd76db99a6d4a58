/* What an image says about itself. The command line writes it into the image, and only the guest
 * reads it. It is lines of a key, a space and a value, in which \n is a line break and \\ a
 * backslash. The first line gives the version, and a reader skips the keys that it does not know.
 *
 *   glovebox-image 1
 *   holds Python 3.12 and pytest
 *   workspace /app
 *   env PATH=/opt/bin:/usr/bin */
#ifndef GB_IMAGES_MANIFEST_H
#define GB_IMAGES_MANIFEST_H

#include "base/strings.h"

#include <glovebox/error.h>

#define GB_IMAGE_OWN_DIRECTORY "/.glovebox"
#define GB_MANIFEST_PATH GB_IMAGE_OWN_DIRECTORY "/manifest"
#define GB_SEED_PATH GB_IMAGE_OWN_DIRECTORY "/workspace"
#define GB_MANIFEST_MAX (64 * 1024)

typedef struct gb_manifest {
    char *holds;            /* a line for people and models, or NULL */
    char *workspace;        /* where the files at GB_SEED_PATH came from, or NULL for none */
    char *user, *workdir;   /* its USER and WORKDIR, for a sandbox with root; or NULL */
    gb_strings environment; /* NAME=value */
} gb_manifest;

/* The text is for free(). Fails above GB_MANIFEST_MAX. */
bool gb_manifest_format(const gb_manifest *manifest, char **text, gb_error *err);

/* An image with no such file has an empty manifest. */
bool gb_manifest_load(const char *path, gb_manifest *manifest, gb_error *err);

void gb_manifest_release(gb_manifest *manifest);

#endif
