/* Turning a source into the tree "root" of the scratch directory. skopeo copies it to an OCI layout
 * and checks its digests, and umoci applies the layers without leaving the tree. */
#ifndef GB_BUILDER_UNPACK_H
#define GB_BUILDER_UNPACK_H

#include "builder/scratch.h"
#include "builder/source.h"

/* `variables` gets the image's ENV as it is. */
bool gb_unpack(const gb_scratch *scratch, const gb_source *source, gb_strings *variables,
               gb_error *err);

#endif
