/* The small files that the configuration names, however an editor saved them. No message shows
 * what one holds. Both functions fail with GB_CONFIGURATION, and call the file `key`. */
#ifndef GB_CONFIG_TEXT_FILE_H
#define GB_CONFIG_TEXT_FILE_H

#include "base/buffer.h"

#include <glovebox/error.h>

/* Gives the text without its byte-order mark, and with \n for each kind of line ending. */
bool gb_read_text_file(const char *key, const char *path, size_t limit, gb_buffer *text,
                       gb_error *err);

/* For a file that holds one value, such as a secret. It also drops the white space around it. */
bool gb_read_value_file(const char *key, const char *path, gb_buffer *text, gb_error *err);

#endif
