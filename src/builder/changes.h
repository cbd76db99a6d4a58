/* Writing what has changed in the tree "root" as a layer. A layer holds only what is found here, so
 * nothing in an archive can pass for an instruction to overlayfs. The same changes to the same tree
 * give the same bytes, which is how images come to share layers. */
#ifndef GB_BUILDER_CHANGES_H
#define GB_BUILDER_CHANGES_H

#include <glovebox/error.h>
#include <time.h>

typedef struct gb_changes {
    struct timespec began;
    struct gb_known_file *root; /* as it was at the last layer */
    unsigned layers;
} gb_changes;

/* Call it before the tree is made. A file must be replaced from then on, and never written to. */
gb_changes gb_changes_begin(void);
void gb_changes_release(gb_changes *changes);

/* Whether this filesystem can hold a whiteout. overlayfs cannot. */
bool gb_changes_possible(void);

/* Writes the EROFS file `layer`, unless nothing has changed. With NULL it only takes note. */
bool gb_changes_write(gb_changes *changes, const char *layer, gb_error *err);

#endif
