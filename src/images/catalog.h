/* The installed images. The directory is root's and anyone may read it. Each file is named by its
 * own digest, as sha256-HEX and a suffix. An image is a flat EROFS file, or an index of layers
 * (index.h). A name is a symbolic link to an image. */
#ifndef GB_IMAGES_CATALOG_H
#define GB_IMAGES_CATALOG_H

#include <glovebox/error.h>

#define GB_IMAGE_DIGEST_SIZE (7 + GB_SHA256_SIZE) /* "sha256:" and the hex digits */

/* What every image holds for the sandbox's user, who is called "sandbox", as the host is. */
#define GB_SANDBOX_UID 1000
#define GB_SANDBOX_HOSTNAME "sandbox"

/* [a-z0-9][a-z0-9._-]{0,62}, and not like an image's file. Fails with GB_EXECUTION_REJECTED. */
bool gb_image_check_name(const char *name, gb_error *err);

#define GB_FLAT_SUFFIX ".erofs"
#define GB_INDEX_SUFFIX ".index"
#define GB_LAYER_SUFFIX ".layer"

bool gb_image_is_digest(const char *text);

/* The name of the file that has a digest, for free(). */
char *gb_image_file(const char *digest, const char *suffix);

/* The digest in the name of an image's file. False for any other name. */
bool gb_image_file_digest(const char *file, char digest[GB_IMAGE_DIGEST_SIZE]);

/* The digest that a name stands for now. GB_EXECUTION_REJECTED, with the command that builds it,
 * if there is no such image. */
bool gb_image_resolve(int directory, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                      gb_error *err);

/* Opens an image to read, without hashing it. GB_EXECUTION_REJECTED for an unknown digest. */
bool gb_image_open(int directory, const char *digest, int *fd, gb_error *err);

/* The same for a layer that an index names. */
bool gb_layer_open(int directory, const char *digest, int *fd, gb_error *err);

#endif
