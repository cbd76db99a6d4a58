/* Making an image from somebody else's, as root. The source is hostile: nothing in it is run, and
 * no link in it is followed to the host.
 *
 *   source.c     what SOURCE is          unpack.c     skopeo and umoci turn it into a tree
 *   furnish.c    fits it for a sandbox   variables.c  which of its ENV applies */
#ifndef GB_BUILDER_IMPORT_H
#define GB_BUILDER_IMPORT_H

#include "images/catalog.h"

typedef struct gb_import_options { /* each may be NULL */
    const char *workspace_from;
    const char *description;
    const char *authfile;
} gb_import_options;

/* Shows progress and notices on stderr, and takes over the process as gb_scratch_enter does. */
bool gb_image_import(const char *image_dir, const char *source, const char *name,
                     const gb_import_options *options, char digest[GB_IMAGE_DIGEST_SIZE],
                     gb_error *err);

#endif
