/* Listing and changing the image directory that images/catalog.h describes. Every change is one
 * rename or unlink, so a server that reads the directory meanwhile never sees half an image. */
#ifndef GB_BUILDER_STORE_H
#define GB_BUILDER_STORE_H

#include "base/strings.h"
#include "images/catalog.h"

/* The directory's entries, in byte order. */
bool gb_image_entries(int directory, gb_strings *entries, gb_error *err);

/* Those of `entries` that are names for `digest`. */
void gb_image_names(int directory, const gb_strings *entries, const char *digest,
                    gb_strings *names);

/* Moves in the EROFS file at `path`, on the same filesystem, and points `name` at it. An image that
 * had the name stays, since a server may have chosen its digest. */
bool gb_image_install(int directory, const char *path, const char *name,
                      char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

/* Removes a name, and its image with the last one; or a digest, with all its names. Refuses an
 * image that a sandbox uses. */
bool gb_image_remove(int directory, const char *reference, gb_error *err);

#endif
