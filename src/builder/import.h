/* Making an image from somebody else's. The source is hostile: nothing in it is run, and it is
 * unpacked without host root's powers (confine.h).
 *
 *   source.c     what SOURCE is               unpack.c     fetches it, and finds its layers
 *   convert.c    the confined steps           layer.c      applies a layer to the tree
 *   changes.c    writes each layer's effect   furnish.c    fits the tree for a sandbox
 *   variables.c  which of its ENV applies     store.c      installs the result */
#ifndef GB_BUILDER_IMPORT_H
#define GB_BUILDER_IMPORT_H

#include "images/catalog.h"

typedef struct gb_import_options { /* each may be NULL */
    const char *workspace_from;
    const char *description;
    const char *authfile;
    const char *origin; /* recorded in place of the source */
    /* The digest of an installed image that takes the place of the source's first layer. */
    const char *base;
    bool flat; /* one file, which is all root's and readable by all, in place of layers */
} gb_import_options;

/* Shows progress and notices on stderr, and takes over the process as gb_scratch_enter does. */
bool gb_image_import(const char *image_dir, const char *source, const char *name,
                     const gb_import_options *options, char digest[GB_IMAGE_DIGEST_SIZE],
                     gb_error *err);

#endif
