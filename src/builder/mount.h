/* An installed image, mounted for confined work to build on. */
#ifndef GB_BUILDER_MOUNT_H
#define GB_BUILDER_MOUNT_H

#include "builder/scratch.h"
#include "images/index.h"

typedef struct gb_base_image {
    char *path; /* absolute, or NULL for none */
    int lock;   /* marks the image as in use */
    gb_image_index index;
    gb_manifest manifest;
} gb_base_image;

#define GB_NO_BASE_IMAGE ((gb_base_image){.lock = -1})

/* Mounts it read-only, as the new directory `name` of the scratch directory, with its owners mapped
 * to the confined ids. A layered image appears without Glovebox's own layers. Unmount it before
 * the scratch directory is released, also after a failure. */
bool gb_image_mount(const gb_scratch *scratch, const char *digest, const char *name,
                    gb_base_image *mounted, gb_error *err);
void gb_image_unmount(gb_base_image *mounted);

#endif
