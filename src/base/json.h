/* What jansson leaves to its users. */
#ifndef GB_BASE_JSON_H
#define GB_BASE_JSON_H

#include "base/buffer.h"

#include <glovebox/error.h>
#include <jansson.h>

#define GB_JSON_DEPTH_MAX 32

/* An object, with no repeated key, nested at most GB_JSON_DEPTH_MAX deep. Its strings may hold a
 * NUL. Fails with GB_BAD_REQUEST and the position. */
bool gb_json_parse(const char *data, size_t size, json_t **object, gb_error *err);

/* Appends the compact form. */
void gb_json_append(gb_buffer *text, const json_t *value);

/* A string from any bytes, with U+FFFD for those that are not UTF-8. */
json_t *gb_json_text(const char *data, size_t size);

/* A string from a file name, escaped reversibly by gb_escape_name. */
json_t *gb_json_name(const char *name);

/* The value as a C string, or NULL if it is missing, is no string or holds a NUL. */
const char *gb_json_string(const json_t *value);

#endif
