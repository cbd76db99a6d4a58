#include "cli/out_directory.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/text.h"
#include "cli/broker.h"
#include "cli/privilege.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIRECTORY_FLAGS (O_PATH | O_DIRECTORY | O_CLOEXEC)
#define EXISTING_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define NUMBERED_NAMES_MAX 10000

struct gb_outputs {
    int root;
    bool hands_over, under_sudo;
    uid_t owner;
    gid_t group;
    gb_broker *broker;
    char *top;    /* NULL unless it is for a tree */
    void *copies; /* the inodes of the tree's files, as a tsearch() tree of the broker's */
};

/* Without sudo, a file keeps a group that it has from its directory. Filesystems without owners,
 * such as FAT, refuse with EPERM, and lose nothing by it. */
static bool hand_over(const gb_outputs *outputs, int fd)
{
    struct stat made;
    if (!outputs->hands_over)
        return true;
    if (fstat(fd, &made) != 0)
        return false;
    gid_t group = outputs->under_sudo || made.st_gid == getegid() ? outputs->group : made.st_gid;
    return fchownat(fd, "", outputs->owner, group, AT_EMPTY_PATH) == 0 || errno == EPERM;
}

/* Moves `directory` down along `names`, making those that are missing. Sets errno. */
static bool descend(const gb_outputs *outputs, int *directory, char *names, int flags)
{
    for (const char *name; (name = strsep(&names, "/"));) {
        if (!*name)
            continue;
        bool made = mkdirat(*directory, name, 0777) == 0;
        if (!made && errno != EEXIST)
            return false;
        int next = openat(*directory, name, DIRECTORY_FLAGS | (made ? O_NOFOLLOW : flags));
        gb_close(directory);
        *directory = next;
        if (next < 0 || (made && !hand_over(outputs, next)))
            return false;
    }
    return true;
}

static bool create(const gb_outputs *outputs, int directory, const char *temporary, mode_t mode,
                   int *file, gb_error *err)
{
    *file = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (*file >= 0 && hand_over(outputs, *file))
        return true;
    gb_error_set_errno(err, GB_INTERNAL, "cannot create it");
    if (*file >= 0)
        unlinkat(directory, temporary, 0);
    return false;
}

/* Of the sandbox's mode only the executable bit counts. The rest is that of the file replaced, so
 * that a private file stays private, or else follows the umask. Sets errno. */
static bool set_mode(int directory, const char *temporary, const struct stat *replaced,
                     bool executable)
{
    GB_AUTO_CLOSE int file = openat(directory, temporary, EXISTING_FLAGS);
    struct stat fresh;
    if (file < 0 || fstat(file, &fresh) != 0)
        return false;
    mode_t mode = (S_ISREG(replaced->st_mode) ? replaced->st_mode : fresh.st_mode) & DEFFILEMODE;
    if (executable)
        mode |= (mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2;
    return fchmod(file, mode) == 0 || errno == EPERM;
}

static bool holds(int directory, const char *name, const gb_out_file *expected)
{
    GB_AUTO_CLOSE int file = openat(directory, name, EXISTING_FLAGS);
    struct stat status;
    char sha256[GB_SHA256_SIZE];
    return file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size == expected->size && gb_sha256_fd(file, UINT64_MAX, sha256, NULL) &&
           memcmp(sha256, expected->sha256, sizeof sha256) == 0;
}

/* Some filesystems lack one of the two ways to take a name only if it is free. Sets errno. */
static bool publish(int directory, const char *temporary, const char *wanted, gb_out_file *output)
{
    const char *dot = strrchr(wanted, '.');
    int stem = (int)(dot ? (size_t)(dot - wanted) : strlen(wanted));
    for (int number = 1; number <= NUMBERED_NAMES_MAX; number++) {
        GB_AUTO_FREE char *tried =
            number == 1 ? gb_copy_string(wanted)
                        : gb_format("%.*s-%d%s", stem, wanted, number, wanted + stem);
        bool placed = renameat2(directory, temporary, directory, tried, RENAME_NOREPLACE) == 0 ||
                      (errno == EINVAL && linkat(directory, temporary, directory, tried, 0) == 0);
        if (!placed && errno != EEXIST)
            return false;
        if (placed || holds(directory, tried, output))
            return GB_SET_STRING(output->path, tried);
    }
    errno = EEXIST;
    return false;
}

static bool open_parent(const gb_outputs *outputs, const char *path, int *directory, gb_error *err)
{
    if (!*path || strcmp(path, ".") == 0 || !gb_path_check(path, strlen(path), err))
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE, "the server gave a name outside the workspace");
    size_t first = strcspn(path, "/");
    if (outputs->top && *outputs->top &&
        (first != strlen(outputs->top) || !gb_starts_with(path, outputs->top)))
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE, "it lies outside the target");
    GB_AUTO_FREE char *parents = gb_copy_bytes(path, (size_t)(basename(path) - path));
    *directory = openat(outputs->root, ".", DIRECTORY_FLAGS);
    if (*directory >= 0 && descend(outputs, directory, parents, O_NOFOLLOW))
        return true;
    return errno == ENOTDIR
               ? GB_FAIL(err, GB_BAD_REQUEST,
                         "a link or a file is where its directory should be: move that away")
               : GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make its directory");
}

static int by_inode(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(ino_t));
}

/* These set errno. */
static bool hand_over_name(const gb_outputs *outputs, int directory, const char *name)
{
    GB_AUTO_CLOSE int made = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return made >= 0 && hand_over(outputs, made);
}

static bool make_directory(const gb_outputs *outputs, int directory, const char *name, mode_t mode)
{
    struct stat there;
    if (mkdirat(directory, name, (mode & ACCESSPERMS) | S_IRWXU) == 0)
        return hand_over_name(outputs, directory, name);
    return errno == EEXIST && fstatat(directory, name, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(there.st_mode);
}

static bool finish_copy(gb_outputs *outputs, int directory, const char *temporary, int64_t modified)
{
    struct stat made;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = modified}};
    if (fstatat(directory, temporary, &made, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (!tfind(&made.st_ino, &outputs->copies, by_inode))
        tsearch(gb_copy_bytes(&made.st_ino, sizeof made.st_ino), &outputs->copies, by_inode);
    return utimensat(directory, temporary, times, AT_SYMLINK_NOFOLLOW) == 0 || errno == EPERM;
}

/* A link to a file that was there before could lift it out of a private directory. */
static bool link_copy(const gb_outputs *outputs, const char *original, int directory,
                      const char *temporary, gb_error *err)
{
    GB_AUTO_CLOSE int parent = -1;
    struct stat status;
    if (!open_parent(outputs, original, &parent, err) ||
        fstatat(parent, basename(original), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode) || !tfind(&status.st_ino, &outputs->copies, by_inode))
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE, "it is a hard link to no file of the copy");
    return linkat(parent, basename(original), directory, temporary, 0) == 0 ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot link it");
}

static bool serve_tree(gb_outputs *outputs, const gb_out_file *output, int directory,
                       const char *temporary, int *file, gb_error *err)
{
    const char *name = basename(output->path);
    bool done = true;
    switch (output->step) {
    case GB_OUT_DIRECTORY:
        return make_directory(outputs, directory, name, output->mode) ||
               GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot make a directory of that name");
    case GB_OUT_CREATE_COPY:
        return create(outputs, directory, temporary, output->mode & ACCESSPERMS, file, err);
    case GB_OUT_PLACE_COPY:
        done = finish_copy(outputs, directory, temporary, output->modified);
        break;
    case GB_OUT_SYMBOLIC_LINK:
        done = symlinkat(output->target, directory, temporary) == 0 &&
               hand_over_name(outputs, directory, temporary);
        break;
    default:
        if (!link_copy(outputs, output->target, directory, temporary, err))
            return false;
    }
    done = (done && renameat(directory, temporary, directory, name) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot put it in place");
    /* A rename between two links to one file succeeds, and leaves both. */
    unlinkat(directory, temporary, 0);
    return done;
}

static bool serve(void *context, void *message, int *file, gb_error *err)
{
    gb_outputs *outputs = context;
    gb_out_file *output = message;
    output->target[sizeof output->target - 1] = '\0';
    output->path[sizeof output->path - 1] = output->id[sizeof output->id - 1] = '\0';
    GB_AUTO_CLOSE int directory = -1;
    if (!gb_is_id(output->id))
        return GB_FAIL(err, GB_INTERNAL, "it has no temporary name");
    if (!open_parent(outputs, output->path, &directory, err))
        return false;
    GB_AUTO_FREE char *temporary = gb_format(".glovebox-%s", output->id);
    if (outputs->top && output->step != GB_OUT_DISCARD)
        return serve_tree(outputs, output, directory, temporary, file, err);
    const char *name = basename(output->path);
    struct stat replaced = {0};
    fstatat(directory, name, &replaced, AT_SYMLINK_NOFOLLOW);
    bool done;
    switch (output->step) {
    case GB_OUT_CREATE:
        return create(outputs, directory, temporary, S_ISREG(replaced.st_mode) ? 0600 : 0666, file,
                      err);
    case GB_OUT_CREATE_NEW:
        return create(outputs, directory, temporary, 0666, file, err);
    case GB_OUT_REPLACE:
        /* The rename replaces a link of that name, and never follows it. */
        done = set_mode(directory, temporary, &replaced, output->executable) &&
               renameat(directory, temporary, directory, name) == 0;
        break;
    case GB_OUT_ADD:
        done = publish(directory, temporary, name, output);
        break;
    default:
        unlinkat(directory, temporary, 0);
        return true;
    }
    return done || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot put it in place");
}

static gb_outputs *new_outputs(const char *root)
{
    gb_outputs *opened = gb_alloc(sizeof *opened);
    opened->hands_over = gb_is_privileged();
    opened->under_sudo = gb_invoking_user(&opened->owner, &opened->group);
    if (!opened->under_sudo) {
        opened->owner = geteuid();
        opened->group = getegid();
    }
    opened->root = open(root, DIRECTORY_FLAGS);
    return opened;
}

static bool start_broker(gb_outputs *outputs, gb_error *err)
{
    const gb_broker_job job = {serve, outputs, sizeof(gb_out_file), &outputs->root};
    return gb_broker_start(&job, &outputs->broker, err);
}

bool gb_outputs_open_tree(const char *directory, const char *top, gb_outputs **outputs,
                          gb_error *err)
{
    GB_AUTO(gb_outputs) *opened = new_outputs(directory);
    if (opened->root < 0 || faccessat(opened->root, ".", W_OK, AT_EACCESS) != 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot write to the directory %s", directory);
    opened->top = gb_copy_string(top);
    if (!start_broker(opened, err))
        return false;
    *outputs = GB_TAKE(opened);
    return true;
}

bool gb_outputs_open(const char *directory, gb_outputs **outputs, gb_error *err)
{
    GB_AUTO(gb_outputs) *opened = new_outputs(*directory == '/' ? "/" : ".");
    GB_AUTO_FREE char *shown = gb_printable(directory);
    GB_AUTO_FREE char *names = gb_copy_string(directory);
    if (opened->root < 0 || !descend(opened, &opened->root, names, 0) ||
        faccessat(opened->root, ".", W_OK, AT_EACCESS) != 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot write to --out %s", shown);
    if (!start_broker(opened, err))
        return GB_WRAP(err, "--out %s", shown);
    *outputs = GB_TAKE(opened);
    return true;
}

bool gb_outputs_step(const gb_outputs *outputs, gb_out_step step, gb_out_file *output, int *file,
                     gb_error *err)
{
    output->step = step;
    if (file || !*output->id)
        gb_new_id(output->id);
    return gb_broker_call(outputs->broker, output, file, err);
}

void gb_outputs_free(gb_outputs *outputs)
{
    if (!outputs)
        return;
    gb_broker_free(outputs->broker);
    gb_close(&outputs->root);
    tdestroy(outputs->copies, free);
    free(outputs->top);
    free(outputs);
}
