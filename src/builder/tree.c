#include "builder/tree.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"

#include <glovebox/workspace.h>

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *const gb_mount_points[] = {
    GB_WORKSPACE_ROOT, "/tmp", "/proc", "/sys", "/dev", "/run/glovebox", NULL,
};

static bool disarm_entry(const FTSENT *entry)
{
    if (lchown(entry->fts_path, 0, 0) != 0)
        return false;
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
    case FTS_DEFAULT:
        return unlink(entry->fts_path) == 0;
    default:
        errno = entry->fts_errno;
        return false;
    }
}

bool gb_tree_disarm(gb_error *err)
{
    char top[] = "root";
    struct stat status;
    if (lstat(top, &status) != 0 || !S_ISDIR(status.st_mode))
        return GB_FAIL(err, GB_BAD_REQUEST, "its root is not a directory");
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
