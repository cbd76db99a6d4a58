/* The files that `glovebox setup` puts on the host, as root. Each appears whole, by a rename. */
#ifndef GB_CLI_SETUP_FILES_H
#define GB_CLI_SETUP_FILES_H

#include "base/digest.h"

#include <glovebox/error.h>
#include <sys/types.h>

/* The directory of the programs that a package or `cmake --install` has put on this host, with
 * units where systemd looks for them. NULL if there are none. */
const char *gb_packaged_directory(void);

/* Fails if there is such a directory, and this program is not in it. */
bool gb_check_no_other_installation(gb_error *err);

/* The `glovebox` that the server and its clients run, once gb_install_programs has succeeded. */
const char *gb_installed_program(void);

/* Writes a file, with its directories, unless it holds these bytes already. */
bool gb_put_in_place(const char *path, const char *data, size_t size, mode_t mode, gb_error *err);

/* A file that setup writes opens with a comment that holds the digest of the rest. So this is true
 * of a file that the operator wrote or has edited since, and false if there is none. */
bool gb_is_operators_file(const char *path);
char *gb_seal_for_setup(const char *text); /* for free() */
bool gb_write_setup_file(const char *path, const char *text, gb_error *err);

/* Copies our programs to where anyone can run them and only root can change them, unless they are
 * packaged. `state` takes in their digests. */
bool gb_install_programs(gb_digest *state, gb_error *err);

#endif
