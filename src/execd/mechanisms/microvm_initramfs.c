#include "execd/mechanisms/microvm_initramfs.h"

#include "base/fd.h"
#include "base/memory.h"
#include "wire/machine.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define FILE_MAX (64 * 1024 * 1024)

/* An entry in cpio's "newc" format, with the contents of `source` unless that is NULL. */
static bool add_entry(int archive, const char *name, mode_t mode, const char *source)
{
    static const char padding[4];
    GB_AUTO_BUFFER contents = {0};
    GB_AUTO_BUFFER header = {0};
    if (source && !gb_read_file(AT_FDCWD, source, FILE_MAX, &contents))
        return false;
    gb_buffer_printf(&header, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x%s", 0U, mode, 0U, 1U,
                     0U, contents.length, 0U, strlen(name) + 1, 0U, name);
    gb_buffer_append(&header, padding, 4 - header.length % 4);
    return gb_write_all(archive, header.data, header.length) &&
           gb_write_all(archive, contents.data, contents.length) &&
           gb_write_all(archive, padding, -contents.length % 4);
}

bool gb_microvm_write_initramfs(const gb_microvm_parts *parts, int guest, int archive)
{
    GB_AUTO_FREE char *program = gb_format("/proc/self/fd/%d", guest);
    bool written = add_entry(archive, "init", S_IFREG | 0500, program) &&
                   add_entry(archive, GB_MACHINE_MODULES, S_IFDIR | 0500, NULL);
    for (size_t i = 0; written && i < parts->modules.count; i++) {
        const char *path = parts->modules.items[i];
        GB_AUTO_FREE char *name = gb_format(GB_MACHINE_MODULES "/%02zu-%s", i, basename(path));
        written = add_entry(archive, name, S_IFREG | 0400, path);
    }
    return written && add_entry(archive, "TRAILER!!!", 0, NULL);
}
