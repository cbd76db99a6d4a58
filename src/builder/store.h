/* Listing and changing the image directory that images/catalog.h describes. Every change is one
 * rename or unlink, so a server that reads the directory meanwhile never sees half an image.
 * Whoever changes it locks it, so that no layer is removed between its arrival and its index's. */
#ifndef GB_BUILDER_STORE_H
#define GB_BUILDER_STORE_H

#include "images/search.h"

/* Those of `entries` that are names for `digest`. */
void gb_image_names(int directory, const gb_strings *entries, const char *digest,
                    gb_strings *names);

/* Waits for the directory's lock, which lasts until `lock` is closed. */
bool gb_image_lock(int directory, int *lock, gb_error *err);

/* Moves in the EROFS file at `path`, on the same filesystem, and points `name` at it. An image that
 * had the name stays, since a server may have chosen its digest. */
bool gb_image_install(int directory, const char *path, const char *name,
                      char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

/* A layered image in the making. Its index may start with layers, or a flat image, that are
 * installed, if the caller has marked their image as in use. */
typedef struct gb_new_image {
    gb_image_index index;
    gb_strings paths, digests; /* of the layers that are still to be moved in */
} gb_new_image;

bool gb_new_image_add(gb_new_image *image, gb_layer_kind kind, const char *path, gb_error *err);
/* As gb_image_install. It writes in the working directory. */
bool gb_new_image_install(const gb_new_image *image, int directory, const char *name,
                          char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);
void gb_new_image_release(gb_new_image *image);

/* Removes a name, and its image with the last one; or a digest, with all its names. Layers go with
 * their last image. Refuses an image that a sandbox uses. */
bool gb_image_remove(int directory, const char *reference, gb_error *err);

#endif
