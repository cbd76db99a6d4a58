/* Which of the mounts that buildah asks for a step gets. Some versions of buildah follow a link or
 * a ".." out of the context, so this goes by what the kernel says has been mounted. */
#ifndef GB_BUILD_RUNTIME_MOUNTS_H
#define GB_BUILD_RUNTIME_MOUNTS_H

#include "base/json.h"

/* Appends to `mounts` those of `asked` that come from `RUN --mount`. Fails if one leads to anything
 * but the context, a stage or a cache mount. */
bool gb_step_mounts(const json_t *asked, json_t *mounts, gb_error *err);

#endif
