/* Fitting the hostile tree "root" for a sandbox: its mount points, its user and its host name. */
#ifndef GB_BUILDER_FURNISH_H
#define GB_BUILDER_FURNISH_H

#include <glovebox/error.h>

/* What every sandbox needs. The directory `workspace_from` becomes "seed" and leaves a link to the
 * workspace, and `workdir` is made if it is missing. Both may be NULL. */
bool gb_furnish(const char *workspace_from, const char *workdir, gb_error *err);

/* What only a sandbox without root needs: its user, who may read everything, and links from the
 * places that programs expect to write in. */
bool gb_furnish_plain(gb_error *err);

#endif
