/* Tier 1 of a sandbox's environment: the worker's variables that the operator has named. Tier 0,
 * the credentials, can never be named, and tier 2 is added beside the sandbox. */
#ifndef GB_CONFIG_ENVIRONMENT_H
#define GB_CONFIG_ENVIRONMENT_H

#include "base/strings.h"

#include <glovebox/error.h>

/* Gives NAME=value for each name in `file`, which may be NULL. A file that cannot be read or parsed
 * is logged and gives nothing. A name that may not be passed fails with GB_CONFIGURATION. */
bool gb_passthrough_load(const char *file, gb_strings *variables, gb_error *err);

/* Fails as that would, but reads no variable and puts in `problem` what that would log. */
bool gb_passthrough_check(const char *file, gb_error *problem, gb_error *err);

#endif
