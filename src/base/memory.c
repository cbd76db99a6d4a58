#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *required(void *pointer)
{
    if (!pointer) {
        fputs("glovebox: out of memory\n", stderr);
        abort();
    }
    return pointer;
}

void *gb_alloc(size_t size)
{
    return required(calloc(1, size ? size : 1));
}

void *gb_resize(void *array, size_t count, size_t size)
{
    return required(reallocarray(array, count ? count : 1, size));
}

char *gb_copy_bytes(const void *data, size_t size)
{
    char *copy = required(malloc(size + 1));
    if (size)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

char *gb_copy_string(const char *text)
{
    return gb_copy_bytes(text, strlen(text));
}

char *gb_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return required(length < 0 ? NULL : text);
}

bool gb_set_string(char *field, size_t capacity, const char *text)
{
    size_t length = strnlen(text, capacity - 1);
    memmove(field, text, length);
    bool whole = text[length] == '\0';
    field[length] = '\0';
    return whole;
}
