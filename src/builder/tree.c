#include "builder/tree.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/text.h"

#include <glovebox/workspace.h>

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *const gb_mount_points[] = {
    GB_WORKSPACE_ROOT, "/tmp", "/proc", "/sys", "/dev", "/run/glovebox", NULL,
};

static bool disarm_entry(const FTSENT *entry)
{
    switch (entry->fts_info) {
    case FTS_D:
        return chmod(entry->fts_path, (entry->fts_statp->st_mode & 0777) | 0555) == 0;
    case FTS_F: {
        mode_t mode = entry->fts_statp->st_mode & 0777;
        return chmod(entry->fts_path, mode | (mode & 0111 ? 0555 : 0444)) == 0;
    }
    case FTS_DP:
    case FTS_SL:
        return true;
    default:
        errno = entry->fts_errno;
        return false;
    }
}

bool gb_tree_disarm(gb_error *err)
{
    char top[] = "root";
    FTS *tree = fts_open((char *[]){top, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    const FTSENT *entry = NULL;
    while (tree && (errno = 0, entry = fts_read(tree)) && disarm_entry(entry))
        continue;
    int cause = errno;
    GB_AUTO_FREE char *shown = gb_printable(entry ? entry->fts_path + strlen(top) : "/");
    if (tree)
        fts_close(tree);
    errno = cause;
    return !cause || GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot prepare its file %.200s", shown);
}

int gb_tree_open(const char *path, int flags)
{
    GB_AUTO_CLOSE int root = open("root", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    long fd;
    /* EAGAIN: something was renamed or mounted, anywhere on the host, during a "..". */
    while ((fd = syscall(SYS_openat2, root, path, &how, sizeof how)) < 0 && errno == EAGAIN)
        continue;
    return (int)fd;
}

int gb_tree_make_directory(const char *path) // NOLINT(misc-no-recursion): to PATH_MAX
{
    int found = gb_tree_open(path, O_PATH | O_DIRECTORY);
    if (found >= 0 || (errno != ENOENT && errno != ENOTDIR && errno != ELOOP))
        return found;
    GB_CLEANUP(gb_tree_path_release) gb_tree_path parts = gb_tree_split(path);
    if (!*parts.name)
        return -1;
    GB_AUTO_CLOSE int parent = gb_tree_make_directory(parts.parent);
    bool made = parent >= 0 &&
                (!gb_tree_is_name(parts.name) ||
                 (gb_tree_discard(parent, parts.name) && mkdirat(parent, parts.name, 0755) == 0));
    return made ? gb_tree_open(path, O_PATH | O_DIRECTORY) : -1;
}

gb_tree_path gb_tree_split(const char *path)
{
    size_t end = strlen(path);
    while (end && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end), *name = slash ? slash + 1 : path;
    return (gb_tree_path){gb_format("%s%.*s", *path == '/' ? "" : "/", (int)(name - path), path),
                          gb_copy_bytes(name, end - (size_t)(name - path))};
}

void gb_tree_path_release(gb_tree_path *path)
{
    free(GB_TAKE(path->parent));
    free(GB_TAKE(path->name));
}

bool gb_tree_is_name(const char *name)
{
    return *name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

bool gb_tree_discard(int parent, const char *name)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return true;
    char waste[GB_ID_SIZE];
    gb_new_id(waste);
    return renameat(parent, name, AT_FDCWD, waste) == 0;
}

char *gb_tree_resolve(const char *path)
{
    GB_AUTO_CLOSE int directory = gb_tree_open(path, O_PATH | O_DIRECTORY);
    GB_AUTO_FREE char *link = gb_format("/proc/self/fd/%d", directory);
    GB_AUTO_FREE char *root = realpath("root", NULL);
    GB_AUTO_FREE char *real = realpath(link, NULL);
    if (!root || !real || !gb_starts_with(real, root))
        return NULL;
    return gb_copy_string(real[strlen(root)] ? real + strlen(root) : "/");
}

bool gb_tree_is_covered(const char *resolved)
{
    for (const char *const *point = gb_mount_points; *point; point++)
        if (gb_starts_with(resolved, *point) && strchr("/", resolved[strlen(*point)]))
            return true;
    return false;
}
