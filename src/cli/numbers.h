/* Options whose value is a number. */
#ifndef GB_CLI_NUMBERS_H
#define GB_CLI_NUMBERS_H

#include <glovebox/error.h>
#include <stdint.h>

/* Takes digits alone. A NULL `text` is an option that was not given, and leaves `number` as it is.
 */
bool gb_read_count(const char *option, const char *text, uint64_t least, uint64_t most,
                   uint64_t *number, gb_error *err);

bool gb_read_seconds(const char *option, const char *text, uint64_t *seconds, gb_error *err);

#endif
