/* Copying the project that an image's manifest names. */
#ifndef GB_GUEST_IMAGE_H
#define GB_GUEST_IMAGE_H

#include "images/manifest.h"

#include <sys/types.h>

/* Copies the image's project, if it has one, into the workspace as `user`. Returns 0 or an errno.
 */
int gb_image_fill_workspace(const gb_manifest *manifest, uid_t user);

#endif
