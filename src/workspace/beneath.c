#include "workspace/beneath.h"

#include "base/fd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NAMES_BLOCK (32 * 1024)

int gb_open_beneath(int root, const char *path, int flags)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC | (flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY)),
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
    };
    return (int)TEMP_FAILURE_RETRY(
        syscall(SYS_openat2, root, *path ? path : ".", &how, sizeof how));
}

static bool read_link(const void *root, const char *path, char target[GB_PATH_SIZE], gb_error *err)
{
    GB_AUTO_CLOSE int fd = gb_open_beneath(*(const int *)root, path, O_PATH | O_NOFOLLOW);
    ssize_t length = fd < 0 ? -1 : readlinkat(fd, "", target, GB_PATH_SIZE - 1);
    if (length < 0 && errno != ENOENT && errno != ENOTDIR && errno != EINVAL)
        return GB_FAIL_FILE(err, path);
    target[GB_MAX(length, 0)] = '\0';
    return true;
}

bool gb_resolve_beneath(int root, const char *path, bool follow_last, char resolved[GB_PATH_SIZE],
                        gb_error *err)
{
    return gb_resolve(&(gb_links){&root, read_link}, path, follow_last, resolved, err);
}

bool gb_open_kind(int root, const char *path, gb_entry_kind kind, char resolved[GB_PATH_SIZE],
                  int *fd, struct stat *status, gb_error *err)
{
    if (!gb_resolve_beneath(root, path, true, resolved, err))
        return false;
    GB_AUTO_CLOSE int opened = gb_open_beneath(root, resolved, O_RDONLY);
    if (opened < 0 && errno == ENOTDIR)
        return gb_fail_parent(path, kind, err);
    if (opened < 0 && errno == ENXIO)
        *status = (struct stat){.st_mode = S_IFSOCK};
    else if (opened < 0 || fstat(opened, status) != 0)
        return GB_FAIL_FILE(err, path);
    if (!gb_check_kind(path, gb_kind_of(status), kind, err))
        return false;
    *fd = gb_take_fd(&opened);
    return true;
}

bool gb_give_to_owner(int parent, int directory, const char *name)
{
    const int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
    struct stat above, entry;
    return fstat(parent, &above) == 0 && fstatat(directory, name, &entry, flags) == 0 &&
           (entry.st_uid == above.st_uid ||
            fchownat(directory, name, above.st_uid, above.st_gid, flags) == 0);
}

static int make_one(int parent, const char *name)
{
    bool made = mkdirat(parent, name, 0755) == 0;
    if (!made && errno != EEXIST)
        return -1;
    GB_AUTO_CLOSE int fd = gb_open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    bool ready = fd >= 0 && (!made || (fchmod(fd, 0755) == 0 && gb_give_to_owner(parent, fd, "")));
    return ready ? gb_take_fd(&fd) : -1;
}

int gb_make_beneath(int root, const char *path)
{
    int fd = gb_open_beneath(root, path, O_RDONLY | O_DIRECTORY);
    if (fd >= 0 || errno != ENOENT)
        return fd;
    GB_AUTO_FREE char *names = gb_copy_string(path);
    char *rest = names;
    fd = make_one(root, strsep(&rest, "/"));
    while (fd >= 0 && rest) {
        GB_AUTO_CLOSE int parent = fd;
        fd = make_one(parent, strsep(&rest, "/"));
    }
    return fd;
}

bool gb_each_name(int directory, bool (*visit)(void *context, const char *name), void *context)
{
    GB_AUTO_FREE char *block = gb_resize(NULL, NAMES_BLOCK, 1);
    ssize_t got;
    while ((got = getdents64(directory, block, NAMES_BLOCK)) > 0) {
        for (ssize_t offset = 0; offset < got;) {
            const struct dirent64 *entry = (const void *)(block + offset);
            offset += entry->d_reclen;
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
                !visit(context, entry->d_name))
                return true;
        }
    }
    return got == 0 || errno == ENOENT; /* removed, and so empty */
}

gb_entry_kind gb_kind_of(const struct stat *status)
{
    return S_ISREG(status->st_mode)   ? GB_ENTRY_FILE
           : S_ISDIR(status->st_mode) ? GB_ENTRY_DIRECTORY
           : S_ISLNK(status->st_mode) ? GB_ENTRY_SYMLINK
                                      : GB_ENTRY_OTHER;
}

bool gb_is_gone(void)
{
    /* The last is also what the kernel says of a directory that is moved out during the walk. */
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EXDEV;
}

void gb_file_error(gb_error *err, const char *path)
{
    static const struct {
        int number;
        gb_status status;
        const char *fault;
    } meanings[] = {
        {ENOENT, GB_NOT_FOUND, GB_FAULT_MISSING},
        {ENOTDIR, GB_NOT_FOUND, GB_FAULT_PARENT},
        {EISDIR, GB_TOOL_VALIDATION, GB_FAULT_DIRECTORY},
        {ELOOP, GB_WORKSPACE_ESCAPE, "turned into a link during the call: try again"},
        {EXDEV, GB_WORKSPACE_ESCAPE, "leads out of the workspace's filesystem"},
        {ENOSPC, GB_QUOTA_EXCEEDED, GB_FAULT_FULL},
        {EDQUOT, GB_QUOTA_EXCEEDED, GB_FAULT_FULL},
        {EFBIG, GB_QUOTA_EXCEEDED, "is larger than the workspace's filesystem allows"},
        {EACCES, GB_FORBIDDEN, "is closed to this user: change its mode"},
    };
    int number = errno;
    for (size_t i = 0; i < GB_COUNT(meanings); i++) {
        if (meanings[i].number == number) {
            gb_path_error(err, meanings[i].status, path, meanings[i].fault);
            return;
        }
    }
    gb_path_error(err, GB_INTERNAL, path, "cannot be used");
    errno = number;
    gb_error_set_errno(err, GB_INTERNAL, "%s", err->message);
}
