/* Applying one layer of a container image, a tar archive, to the tree "root". */
#ifndef GB_BUILDER_LAYER_H
#define GB_BUILDER_LAYER_H

#include <glovebox/error.h>

/* It makes directories, files and links, with their owners, modes and times. Devices, pipes and
 * extended attributes are passed over. Whiteouts take effect only if the tree `has_lower` layers.
 */
bool gb_layer_apply(const char *archive, bool has_lower, gb_error *err);

#endif
