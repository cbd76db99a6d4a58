#include "wire/usage.h"

#include "base/text.h"

#include <string.h>
#include <unistd.h>

bool gb_counter_read(int file, const gb_counter_format *format, uint64_t *value)
{
    char text[1024];
    ssize_t size = pread(file, text, sizeof text - 1, 0);
    if (size <= 0)
        return false;
    text[size] = '\0';
    for (char *lines = text, *line; (line = strsep(&lines, "\n"));)
        if (gb_starts_with(line, format->key)) {
            *value = strtoull(line + strlen(format->key), NULL, 10) / format->divisor;
            return true;
        }
    return false;
}
