#include "cli/setup/files.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "process/spawn.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TEXT_BYTES_MAX (1 << 20)
#define PROGRAM_BYTES_MAX (256 << 20)
#define COMMAND_DIRECTORY "/usr/local/bin"

/* For free(). */
static char *sealed(const char *text)
{
    char sha256[GB_SHA256_SIZE];
    gb_sha256(text, strlen(text), sha256);
    return gb_format("# From `glovebox setup`, which leaves this file alone once it is edited. "
                     "%.16s\n%s",
                     sha256, text);
}

bool gb_is_operators_file(const char *path)
{
    GB_AUTO_BUFFER contents = {0};
    if (!gb_read_file(AT_FDCWD, path, TEXT_BYTES_MAX, &contents))
        return errno != ENOENT;
    const char *newline = contents.length ? strchr(contents.data, '\n') : NULL;
    GB_AUTO_FREE char *untouched = sealed(newline ? newline + 1 : "");
    return !newline || strcmp(untouched, contents.data) != 0;
}

static bool put_in_place(const char *path, const char *data, size_t size, mode_t mode,
                         gb_error *err)
{
    GB_AUTO_BUFFER present = {0};
    if (gb_read_file(AT_FDCWD, path, size, &present) && present.length == size && size > 0 &&
        memcmp(present.data, data, size) == 0)
        return true;
    GB_AUTO_FREE char *directory = gb_copy_bytes(path, (size_t)(basename(path) - path) - 1);
    GB_AUTO_FREE char *temporary = gb_format("%s.new", path);
    GB_AUTO_CLOSE int fd = -1;
    if (gb_make_directories(directory, 0755))
        fd = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    if (fd >= 0 && gb_write_all(fd, data, size) && fsync(fd) == 0 && rename(temporary, path) == 0)
        return true;
    gb_error_set_errno(err, GB_INTERNAL, "cannot write %s", path);
    unlink(temporary);
    return false;
}

bool gb_write_setup_file(const char *path, const char *text, gb_error *err)
{
    GB_AUTO_FREE char *contents = sealed(text);
    return put_in_place(path, contents, strlen(contents), 0644, err);
}

static bool install(const char *name, gb_digest *state, gb_error *err)
{
    GB_AUTO_FREE char *source = gb_sibling_program(name);
    GB_AUTO_FREE char *path = gb_format(GB_INSTALL_DIRECTORY "/%s", name);
    GB_AUTO_BUFFER program = {0};
    if (!gb_read_file(AT_FDCWD, source, PROGRAM_BYTES_MAX, &program))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s", source);
    gb_digest_update(state, program.data, program.length);
    return put_in_place(path, program.data, program.length, 0755, err);
}

static int is_program(const struct dirent *entry)
{
    return gb_starts_with(entry->d_name, "glovebox") && !strchr(entry->d_name, '.');
}

bool gb_install_programs(gb_digest *state, gb_error *err)
{
    GB_AUTO_FREE char *directory = gb_sibling_program("");
    GB_AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(directory, &entries, is_program, alphasort);
    bool installed =
        count >= 0 || GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot list %s", directory);
    for (int i = 0; i < count; i++) {
        installed = installed && install(entries[i]->d_name, state, err);
        free(entries[i]);
    }
    if (!installed)
        return false;
    return (gb_make_directories(COMMAND_DIRECTORY, 0755) &&
            (symlink(GB_INSTALLED_PROGRAM, COMMAND_DIRECTORY "/glovebox") == 0 ||
             errno == EEXIST)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot link " COMMAND_DIRECTORY "/glovebox");
}
