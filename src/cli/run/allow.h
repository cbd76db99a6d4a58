/* `run --allow`: the person at the terminal is the private server's operator, and gives both yeses.
 */
#ifndef GB_CLI_RUN_ALLOW_H
#define GB_CLI_RUN_ALLOW_H

#include "base/json.h"
#include "base/strings.h"

/* Turns each HOST:PORT into overrides of the configuration. Adds none for none. */
bool gb_allow_overrides(const gb_strings *allowed, gb_strings *overrides, gb_error *err);

/* The same for calls that ask to install packages, once the above has turned the lists on. */
bool gb_allow_package_overrides(const gb_strings *allowed, gb_strings *overrides, gb_error *err);

/* Prints each refusal in a command's result, with the flag that would allow it if one would. */
void gb_print_refusals(const json_t *result);

#endif
