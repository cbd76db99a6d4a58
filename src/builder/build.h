/* Building an image from Debian packages, as root. It trusts Debian's archive, whose packages run
 * their install scripts on this host, in a chroot. */
#ifndef GB_BUILDER_BUILD_H
#define GB_BUILDER_BUILD_H

#include "base/strings.h"
#include "images/catalog.h"

/* Shows progress on stderr, and takes over the process as gb_scratch_enter does. */
bool gb_image_build(const char *image_dir, const char *name, const gb_strings *extra_packages,
                    char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

#endif
