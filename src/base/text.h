/* Turning bytes into text and back. */
#ifndef GB_BASE_TEXT_H
#define GB_BASE_TEXT_H

#include "base/buffer.h"

bool gb_is_utf8(const char *data, size_t size);

/* Appends the bytes, with U+FFFD in place of each one that is not part of a character. */
void gb_append_utf8(gb_buffer *text, const char *data, size_t size);

/* Moves `offset` back to the start of the character that it falls in. */
size_t gb_utf8_floor(const char *data, size_t size, size_t offset);

/* A file name as valid UTF-8, and back; free() the result. A byte that is not part of a character
 * becomes \xNN. A backslash becomes \x5c only where it would read as the start of such an escape,
 * so nearly every name stands for itself. */
char *gb_escape_name(const char *name);
char *gb_unescape_name(const char *text);

/* Bytes made safe for one line of a terminal: control characters become \xNN too, as do those
 * that change the direction of text or are invisible. For free(). */
char *gb_printable(const char *text);

/* Valid JSON on one line, with the same characters as \uNNNN, so its value is unchanged. */
char *gb_printable_json(const char *json);

void gb_append_base64(gb_buffer *text, const void *data, size_t size);

/* Takes the standard alphabet, padded or not, and skips line breaks. False if malformed. */
bool gb_decode_base64(const char *text, size_t length, gb_buffer *data);

bool gb_starts_with(const char *text, const char *prefix);
bool gb_ends_with(const char *text, const char *suffix);

#endif
