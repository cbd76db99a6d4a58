/* The files that `glovebox setup` puts on the host, as root. Each appears whole, by a rename. */
#ifndef GB_CLI_SETUP_FILES_H
#define GB_CLI_SETUP_FILES_H

#include "base/digest.h"

#include <glovebox/error.h>

#define GB_INSTALL_DIRECTORY "/usr/local/lib/glovebox"
#define GB_INSTALLED_PROGRAM GB_INSTALL_DIRECTORY "/glovebox"

/* A file that setup writes opens with a comment that holds the digest of the rest. So this is true
 * of a file that the operator wrote or has edited since, and false if there is none. */
bool gb_is_operators_file(const char *path);
bool gb_write_setup_file(const char *path, const char *text, gb_error *err);

/* Copies our programs to where anyone can run them and only root can change them. `state` takes in
 * their digests. */
bool gb_install_programs(gb_digest *state, gb_error *err);

#endif
