/* Fitting the hostile tree "root" for a sandbox: its mount points, its user and its host name. */
#ifndef GB_BUILDER_FURNISH_H
#define GB_BUILDER_FURNISH_H

#include <glovebox/error.h>

/* The directory `workspace_from`, unless NULL, becomes "seed" and leaves a link to the workspace.
 */
bool gb_furnish(const char *workspace_from, gb_error *err);

#endif
