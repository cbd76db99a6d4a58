#include "guest/image.h"

#include "base/fd.h"
#include "confine/identity.h"
#include "guest/sudo.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define COPY_BYTES (256 * 1024)

/* Files keep their times, which build tools go by. */
static bool copy_file(const char *source, const struct stat *status, const char *name)
{
    GB_AUTO_CLOSE int from = open(source, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return false;
    GB_AUTO_CLOSE int to =
        open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (status->st_mode & 0777) | S_IWUSR);
    if (to < 0)
        return false;
    char block[COPY_BYTES];
    for (off_t left = status->st_size; left > 0; left -= COPY_BYTES) {
        ssize_t size = GB_MIN(left, COPY_BYTES);
        errno = EIO; /* if the file ends early */
        if (gb_read_full(from, block, (size_t)size) != size ||
            !gb_write_all(to, block, (size_t)size))
            return false;
    }
    return futimens(to, (struct timespec[]){status->st_mtim, status->st_mtim}) == 0;
}

static bool copy_link(const char *source, const char *name)
{
    char target[PATH_MAX + 1] = "";
    return readlink(source, target, PATH_MAX) > 0 && symlink(target, name) == 0;
}

/* A directory is made empty, and added to `directories`. */
static bool make_copy(const char *source, const struct stat *status, const char *name,
                      gb_strings *directories)
{
    switch (status->st_mode & S_IFMT) {
    case S_IFDIR:
        gb_strings_add(directories, source);
        return mkdir(name, (status->st_mode & 0777) | S_IRWXU) == 0;
    case S_IFREG:
        return copy_file(source, status, name);
    case S_IFLNK:
        return copy_link(source, name);
    default:
        errno = EINVAL;
        return false;
    }
}

/* Root's copy keeps the owners. */
static bool copy_entry(const char *source, gb_strings *directories)
{
    const char *name = source + strlen(GB_SEED_PATH "/");
    struct stat status;
    return lstat(source, &status) == 0 && make_copy(source, &status, name, directories) &&
           ((!status.st_uid && !status.st_gid) || geteuid() != 0 ||
            lchown(name, status.st_uid, status.st_gid) == 0);
}

/* Returns 0 or an errno. This does without fts, which takes a failed read for a directory's end. */
static int copy_directory(const char *path, gb_strings *directories)
{
    DIR *directory = opendir(path);
    if (!directory)
        return errno;
    int failure = 0;
    while (!failure) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry) {
            failure = errno;
            break;
        }
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        GB_AUTO_FREE char *source = gb_format("%s/%s", path, entry->d_name);
        if (!copy_entry(source, directories))
            failure = errno ? errno : EIO;
    }
    closedir(directory);
    return failure;
}

/* In a process of its own, which stands in the workspace. */
static int copy_tree(const gb_jobs *jobs)
{
    gb_error err;
    if (!jobs->root && !gb_become(jobs->user, jobs->user, &err))
        return EPERM;
    umask(0);
    GB_AUTO_STRINGS directories = {0};
    gb_strings_add(&directories, GB_SEED_PATH);
    int failure = 0;
    for (size_t i = 0; !failure && i < directories.count; i++)
        failure = copy_directory(directories.items[i], &directories);
    return failure;
}

static int copy_project(const gb_jobs *jobs)
{
    pid_t copier = fork();
    if (copier == 0)
        _exit(copy_tree(jobs));
    int status;
    if (copier < 0 || TEMP_FAILURE_RETRY(waitpid(copier, &status, 0)) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

/* An image whose USER or WORKDIR is unusable still boots, and each command says what is wrong. */
static bool give_to_user(const gb_jobs *jobs, const char *path)
{
    GB_AUTO_ACCOUNT account = {0};
    return !jobs->user || !gb_jobs_find_account(jobs, "", &account) ||
           chown(path, account.user, account.group) == 0;
}

/* The image has its WORKDIR, unless that lies under a mount such as /workspace. */
void gb_image_prepare_root(const gb_jobs *jobs)
{
    const char *workdir = jobs->manifest.workdir;
    gb_sudo_link();
    if (workdir && access(workdir, F_OK) != 0 && gb_make_directories(workdir, 0755))
        give_to_user(jobs, workdir);
}

/* The project comes first, since the WORKDIR may be one of its directories. */
int gb_image_fill_workspace(const gb_jobs *jobs)
{
    int failure = jobs->manifest.workspace ? copy_project(jobs) : 0;
    if (failure || !jobs->root)
        return failure;
    gb_image_prepare_root(jobs);
    return give_to_user(jobs, ".") ? 0 : errno;
}
