#include "guest/image.h"

#include "base/fd.h"
#include "confine/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define COPY_BYTES (256 * 1024)

static bool copy_file(const FTSENT *entry, const char *name)
{
    const struct stat *status = entry->fts_statp;
    GB_AUTO_CLOSE int from = open(entry->fts_path, O_RDONLY | O_CLOEXEC);
    GB_AUTO_CLOSE int to =
        open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (status->st_mode & 0777) | S_IWUSR);
    if (from < 0 || to < 0)
        return false;
    char block[COPY_BYTES];
    for (off_t left = status->st_size; left > 0; left -= COPY_BYTES) {
        ssize_t size = gb_read_full(from, block, (size_t)GB_MIN(left, COPY_BYTES));
        if (size < 0 || !gb_write_all(to, block, (size_t)size))
            return false;
    }
    return futimens(to, (struct timespec[]){status->st_mtim, status->st_mtim}) == 0;
}

static bool copy_link(const FTSENT *entry, const char *name)
{
    char target[PATH_MAX + 1] = "";
    return readlink(entry->fts_path, target, PATH_MAX) > 0 && symlink(target, name) == 0;
}

/* Files keep their times, which build tools go by. */
static bool copy_entry(const FTSENT *entry)
{
    const char *name = entry->fts_path + strlen(GB_SEED_PATH "/");
    switch (entry->fts_info) {
    case FTS_D:
        return entry->fts_level == 0 ||
               mkdir(name, (entry->fts_statp->st_mode & 0777) | S_IRWXU) == 0;
    case FTS_DP:
        return true;
    case FTS_F:
        return copy_file(entry, name);
    case FTS_SL:
        return copy_link(entry, name);
    default:
        errno = entry->fts_errno ? entry->fts_errno : EINVAL;
        return false;
    }
}

/* In a process of its own, which stands in the workspace. */
static int copy_tree(uid_t user)
{
    gb_error err;
    char top[] = GB_SEED_PATH;
    if (!gb_become(user, user, &err))
        return EPERM;
    umask(0);
    FTS *tree = fts_open((char *[]){top, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (const FTSENT *entry; tree && (errno = 0, entry = fts_read(tree));)
        if (!copy_entry(entry))
            break;
    return errno;
}

int gb_image_fill_workspace(const gb_manifest *manifest, uid_t user)
{
    if (!manifest->workspace)
        return 0;
    pid_t copier = fork();
    if (copier == 0)
        _exit(copy_tree(user));
    int status;
    if (copier < 0 || TEMP_FAILURE_RETRY(waitpid(copier, &status, 0)) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}
