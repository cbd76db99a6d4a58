/* Each environment has a thread that waits for a slot to boot in, builds its sandbox, answers its
 * keeper, keeps its deadlines and tears it down. */
#ifndef GB_EXECD_LIFECYCLE_H
#define GB_EXECD_LIFECYCLE_H

#include "execd/table.h"

/* Adds an environment that boots in the background. Takes over `image`. It needs the fleet's mutex,
 * and the caller names the owner before it gives that up. */
gb_environment *gb_environment_start(gb_fleet *fleet, const char *digest, int image,
                                     const gb_limits *limits, bool root, gb_error *err);

#endif
