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
#define SEAL_DIGITS 16
#define COMMAND_DIRECTORY "/usr/local/bin"
#define INSTALL_DIRECTORY "/usr/local/lib/glovebox"
#define INSTALLED_PROGRAM INSTALL_DIRECTORY "/glovebox"

typedef struct installation {
    const char *directory, *program, *unit;
} installation;

#define UNDER(prefix)                                                                              \
    {                                                                                              \
        prefix "/lib/glovebox", prefix "/lib/glovebox/glovebox",                                   \
            prefix "/lib/systemd/system/glovebox-executor.service"                                 \
    }

/* In the order in which systemd searches. */
static const installation *find_installation(void)
{
    static const installation places[] = {UNDER("/usr/local"), UNDER("/usr")};
    for (size_t i = 0; i < GB_COUNT(places); i++)
        if (access(places[i].unit, F_OK) == 0)
            return &places[i];
    return NULL;
}

const char *gb_packaged_directory(void)
{
    const installation *found = find_installation();
    return found ? found->directory : NULL;
}

const char *gb_installed_program(void)
{
    const installation *found = find_installation();
    return found ? found->program : INSTALLED_PROGRAM;
}

bool gb_check_no_other_installation(gb_error *err)
{
    const installation *found = find_installation();
    if (!found)
        return true;
    GB_AUTO_FREE char *ours = gb_sibling_program("glovebox");
    GB_AUTO_FREE char *theirs = realpath(found->program, NULL);
    return (theirs && strcmp(ours, theirs) == 0) ||
           GB_FAIL(err, GB_CONFIGURATION,
                   "another Glovebox is installed, with units of its own: run `%s setup`, or "
                   "remove that one",
                   found->program);
}

static void digest_of(const char *text, char seal[GB_SHA256_SIZE])
{
    gb_sha256(text, strlen(text), seal);
    seal[SEAL_DIGITS] = '\0';
}

char *gb_seal_for_setup(const char *text)
{
    char seal[GB_SHA256_SIZE];
    digest_of(text, seal);
    return gb_format("# `glovebox setup` may replace this file until it is edited. %s\n%s", seal,
                     text);
}

bool gb_is_operators_file(const char *path)
{
    GB_AUTO_BUFFER contents = {0};
    if (!gb_read_file(AT_FDCWD, path, TEXT_BYTES_MAX, &contents))
        return errno != ENOENT;
    char *rest = contents.data, seal[GB_SHA256_SIZE];
    const char *first_line = strsep(&rest, "\n");
    if (!rest)
        return true;
    digest_of(rest, seal);
    return *first_line != '#' || !gb_ends_with(first_line, seal);
}

bool gb_put_in_place(const char *path, const char *data, size_t size, mode_t mode, gb_error *err)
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
    GB_AUTO_FREE char *contents = gb_seal_for_setup(text);
    return gb_put_in_place(path, contents, strlen(contents), 0644, err);
}

static bool install(const char *name, gb_digest *state, gb_error *err)
{
    GB_AUTO_FREE char *source = gb_sibling_program(name);
    GB_AUTO_FREE char *path = gb_format(INSTALL_DIRECTORY "/%s", name);
    GB_AUTO_BUFFER program = {0};
    if (!gb_read_file(AT_FDCWD, source, PROGRAM_BYTES_MAX, &program))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s", source);
    gb_digest_update(state, program.data, program.length);
    return find_installation() || gb_put_in_place(path, program.data, program.length, 0755, err);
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
    if (!installed || find_installation())
        return installed;
    return (gb_make_directories(COMMAND_DIRECTORY, 0755) &&
            (symlink(INSTALLED_PROGRAM, COMMAND_DIRECTORY "/glovebox") == 0 || errno == EEXIST)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot link " COMMAND_DIRECTORY "/glovebox");
}
