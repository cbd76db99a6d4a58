/* Preparing a new sandbox as its image's manifest says. */
#ifndef GB_GUEST_IMAGE_H
#define GB_GUEST_IMAGE_H

#include "guest/jobs.h"

/* Copies the image's project, if it has one, into the workspace. With root it also makes the
 * image's WORKDIR, and gives the workspace to the image's USER. Returns 0 or an errno. */
int gb_image_fill_workspace(const gb_jobs *jobs);

/* The part of that which a snapshot's files may lack, if it was taken without root. */
void gb_image_prepare_root(const gb_jobs *jobs);

#endif
