/* Checks the files and accounts that a configuration names, as the daemons would at start-up. */
#ifndef GB_CLI_HOST_NAMED_FILES_H
#define GB_CLI_HOST_NAMED_FILES_H

#include "config/config.h"

/* No message shows what a file holds. `unchecked` gets the key of each file that this user, not
 * being root, may not read. */
bool gb_check_named_files(const gb_config *config, gb_strings *unchecked, gb_error *err);

#endif
