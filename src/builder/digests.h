/* The digests that skopeo takes on trust in an image on disk: those of an OCI index's manifests,
 * and of the configurations in a `docker save` archive. It checks all that these name. */
#ifndef GB_BUILDER_DIGESTS_H
#define GB_BUILDER_DIGESTS_H

#include "builder/scratch.h"
#include "builder/source.h"

#define GB_IMAGE_DAMAGED "it is damaged, or does not match its digest: fetch or save it again"

/* The image is "source" in the scratch directory, and is not compressed. */
bool gb_check_digests(const gb_scratch *scratch, gb_source_kind kind, gb_error *err);

#endif
