#include "cgroup/version.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool gb_cgroup_write(const char *directory, const char *file, gb_error *err, const char *format,
                     ...)
{
    char text[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    GB_AUTO_FREE char *path = gb_format("%s/%s", directory, file);
    return gb_write_file(AT_FDCWD, path, text, 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write %s to the cgroup's %s", text, file);
}

char *gb_cgroup_of_self(const char *controller)
{
    GB_AUTO_BUFFER text = {0};
    if (!gb_read_file(AT_FDCWD, "/proc/self/cgroup", GB_CGROUP_FILE_MAX, &text))
        return NULL;
    for (char *lines = text.data, *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *names = strsep(&line, ":");
        for (char *name; line && (name = strsep(&names, ","));)
            if (strcmp(name, controller) == 0)
                return gb_copy_string(line);
    }
    return NULL;
}
