/* The directory in which an image is made, as root. It lies inside the image directory, so that the
 * finished file arrives by a rename. The tree that becomes the image is "root" in it. */
#ifndef GB_BUILDER_SCRATCH_H
#define GB_BUILDER_SCRATCH_H

#include "images/catalog.h"
#include "images/manifest.h"
#include "process/tool.h"

typedef struct gb_scratch {
    int images;
    int directory; /* locked while the work lives */
    int signals;
    char *path;
} gb_scratch;

#define GB_NO_SCRATCH ((gb_scratch){.images = -1, .directory = -1, .signals = -1})

/* Makes one that only root can enter, as the working directory. It takes over the process's umask,
 * its mount namespace and the signals that would end it, so that work which fails or is interrupted
 * leaves nothing behind. */
bool gb_scratch_enter(gb_scratch *scratch, const char *image_dir, gb_error *err);
void gb_scratch_release(gb_scratch *scratch);

/* Runs a tool in namespaces of its own, so that its processes and mounts all end when it does. */
bool gb_scratch_run(const gb_scratch *scratch, gb_host_tool tool, gb_error *err);

/* Adds the manifest to the working directory's "root", with the tree "seed" if it names a
 * workspace. */
bool gb_scratch_add_manifest(const gb_manifest *manifest, gb_error *err);

/* Does that, and installs "root" as the flat image `name`. */
bool gb_scratch_install(const gb_scratch *scratch, const gb_manifest *manifest, const char *name,
                        char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

#endif
