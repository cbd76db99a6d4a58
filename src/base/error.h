/* Raising and wrapping errors. Whoever handles an error logs it, once. Messages say what to do,
 * and those that cross a port name no host path. */
#ifndef GB_BASE_ERROR_H
#define GB_BASE_ERROR_H

#include <glovebox/error.h>

/* Each evaluates to false, for `return GB_FAIL(...)`. The second appends the text of errno, and
 * the third puts "context: " before the message that is already there. errno survives all. */
#define GB_FAIL(err, ...) (gb_error_set(err, __VA_ARGS__), gb_false())
#define GB_FAIL_ERRNO(err, ...) (gb_error_set_errno(err, __VA_ARGS__), gb_false())
#define GB_WRAP(err, ...) (gb_error_wrap(err, __VA_ARGS__), gb_false())

static inline bool gb_false(void)
{
    return false;
}

void gb_error_set(gb_error *err, gb_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void gb_error_set_errno(gb_error *err, gb_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void gb_error_wrap(gb_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The inverse of gb_status_name. GB_INTERNAL for a name that is not a failure's. */
gb_status gb_status_from_name(const char *name);

/* Reads a caller's size-prefixed struct into today's version of it. NULL reads as all zero. A field
 * that this version does not know must be zero, since ignoring it could weaken a limit. */
bool gb_read_sized(void *current, size_t current_size, const void *given, gb_error *err);

#endif
