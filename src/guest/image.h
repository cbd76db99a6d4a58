/* Doing what the image's manifest asks. Its variables were vetted when the image was made. */
#ifndef GB_GUEST_IMAGE_H
#define GB_GUEST_IMAGE_H

#include "images/manifest.h"

#include <sys/types.h>

/* Adds the image's variables to a command's. Of those already there, it replaces only PATH. */
void gb_image_add_variables(const gb_manifest *manifest, gb_strings *environment);

/* Copies the image's project, if it has one, into the workspace as `user`. Returns 0 or an errno.
 */
int gb_image_fill_workspace(const gb_manifest *manifest, uid_t user);

#endif
