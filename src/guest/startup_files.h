/* Small files that shells, ssh, Python and npm read as they start, and that fit them for a sandbox.
 * The guest writes them, so that an image of any age has them. No command can change them. */
#ifndef GB_GUEST_STARTUP_FILES_H
#define GB_GUEST_STARTUP_FILES_H

#include "images/startup.h"

#include <stdbool.h>

#define GB_STARTUP_BASH GB_STARTUP_DIRECTORY "/bash_env"
#define GB_STARTUP_NPM GB_STARTUP_DIRECTORY "/npmrc"
#define GB_STARTUP_PYTHON GB_STARTUP_DIRECTORY "/history.py"
#define GB_STARTUP_SSH GB_STARTUP_DIRECTORY "/ssh" /* git knows the options by this name */

/* Where pip and npm, cargo, and go install programs. They end PATH. */
#define GB_INSTALLED_PATH "/tmp/.local/bin:/tmp/.cargo/bin:/tmp/.go/bin"

/* `search_path` is what a login shell gets back. */
bool gb_startup_files_write(const char *search_path);

#endif
