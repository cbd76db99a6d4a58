/* Allocation and ownership. Callers bound every size first, so a failed allocation aborts. */
#ifndef GB_BASE_MEMORY_H
#define GB_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define GB_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define GB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GB_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Runs `function` on the variable's address when it leaves scope. */
#define GB_CLEANUP(function) __attribute__((cleanup(function)))
#define GB_AUTO_FREE GB_CLEANUP(gb_free_at)

/* For a type with a TYPE_free: GB_DEFINE_AUTO(gb_x) once, then GB_AUTO(gb_x) *x = NULL; */
#define GB_AUTO(type) GB_CLEANUP(type##_free_at) type
#define GB_DEFINE_AUTO(type)                                                                       \
    __attribute__((unused)) static inline void type##_free_at(__typeof__(type) **pointer)          \
    {                                                                                              \
        type##_free(*pointer);                                                                     \
    }

/* Hands a pointer over and leaves NULL behind. */
#define GB_TAKE(pointer)                                                                           \
    ({                                                                                             \
        __auto_type taken_ = (pointer);                                                            \
        (pointer) = NULL;                                                                          \
        taken_;                                                                                    \
    })

static inline void gb_free_at(void *pointer)
{
    free(*(void **)pointer);
}

/* Zeroed. */
void *gb_alloc(size_t size) __attribute__((returns_nonnull));
void *gb_resize(void *array, size_t count, size_t size) __attribute__((returns_nonnull));

/* A copy followed by a NUL. */
char *gb_copy_bytes(const void *data, size_t size) __attribute__((returns_nonnull));
char *gb_copy_string(const char *text) __attribute__((returns_nonnull));
char *gb_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Copies into a fixed field. False if the text had to be cut. */
bool gb_set_string(char *field, size_t capacity, const char *text);
#define GB_SET_STRING(field, text) gb_set_string(field, sizeof(field), text)

#endif
