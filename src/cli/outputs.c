#include "cli/outputs.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/text.h"
#include "cli/runs.h"

#include <errno.h>
#include <fcntl.h>
#include <glovebox/workspace.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIRECTORY_FLAGS (O_PATH | O_DIRECTORY | O_CLOEXEC)
#define NUMBERED_NAMES_MAX 10000
#define NO_ID ((id_t)-1)

struct gb_outputs {
    int root;
    id_t owner, group; /* NO_ID unless we run under sudo */
};

typedef struct download {
    int file;
    uint64_t left;
    gb_digest *digest;
} download;

static id_t sudo_id(const char *name)
{
    const char *text = getenv(name);
    if (geteuid() != 0 || !text || !*text)
        return NO_ID;
    char *end;
    unsigned long id = strtoul(text, &end, 10);
    return *end || id > NO_ID ? NO_ID : (id_t)id;
}

/* Filesystems without owners, such as FAT, refuse with EPERM, and lose nothing by it. */
static bool hand_over(const gb_outputs *outputs, int fd)
{
    return outputs->owner == NO_ID ||
           fchownat(fd, "", outputs->owner, outputs->group, AT_EMPTY_PATH) == 0 || errno == EPERM;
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

bool gb_outputs_open(const char *directory, gb_outputs **outputs, gb_error *err)
{
    GB_AUTO(gb_outputs) *opened = gb_alloc(sizeof *opened);
    *opened = (gb_outputs){open(*directory == '/' ? "/" : ".", DIRECTORY_FLAGS),
                           sudo_id("SUDO_UID"), sudo_id("SUDO_GID")};
    GB_AUTO_FREE char *shown = gb_printable(directory);
    GB_AUTO_FREE char *names = gb_copy_string(directory);
    if (opened->root < 0 || !descend(opened, &opened->root, names, 0) ||
        faccessat(opened->root, ".", W_OK, AT_EACCESS) != 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot write to --out %s", shown);
    *outputs = GB_TAKE(opened);
    return true;
}

void gb_outputs_free(gb_outputs *outputs)
{
    if (outputs)
        gb_close(&outputs->root);
    free(outputs);
}

static bool fail_changed(gb_error *err)
{
    return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                   "it no longer matches its SHA-256: make the command wait for its background "
                   "processes");
}

static bool consume(void *context, const void *data, size_t size, gb_error *err)
{
    download *to = context;
    if (size > to->left)
        return fail_changed(err);
    to->left -= size;
    gb_digest_update(to->digest, data, size);
    return gb_write_all(to->file, data, size) || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write it");
}

static bool receive(gb_client *client, const char *target, const json_t *change, int file,
                    gb_error *err)
{
    const char *expected = gb_json_string(json_object_get(change, "sha256"));
    if (!expected)
        return GB_FAIL(err, GB_TOO_LARGE, "it is a sparse file larger than the workspace");
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    download to = {file, (uint64_t)json_integer_value(json_object_get(change, "size_bytes")),
                   digest};
    const gb_request request = {"GET", target, .context = &to, .consume = consume};
    if (!gb_client_send(client, &request, NULL, err))
        return false;
    char actual[GB_SHA256_SIZE];
    gb_digest_finish(digest, actual);
    return strcmp(actual, expected) == 0 || fail_changed(err);
}

/* Of the sandbox's mode only the executable bit counts. The rest is that of the file replaced, so
 * that a private file stays private, or else follows the umask. */
static bool set_mode(int file, const struct stat *replaced, const char *sandbox_mode)
{
    struct stat fresh;
    if (fstat(file, &fresh) != 0)
        return false;
    mode_t mode = (S_ISREG(replaced->st_mode) ? replaced->st_mode : fresh.st_mode) & DEFFILEMODE;
    if (sandbox_mode && (strtoul(sandbox_mode, NULL, 8) & S_IXUSR))
        mode |= (mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2;
    return fchmod(file, mode) == 0 || errno == EPERM;
}

/* For free(). */
static char *temporary_name(void)
{
    char id[GB_ID_SIZE];
    gb_new_id(id);
    return gb_format(".glovebox-%s", id);
}

/* The rename replaces a link of that name, and never follows it. */
static bool replace(const gb_outputs *outputs, gb_client *client, const char *target,
                    const json_t *change, int directory, const char *name, gb_error *err)
{
    GB_AUTO_FREE char *temporary = temporary_name();
    struct stat replaced = {0};
    fstatat(directory, name, &replaced, AT_SYMLINK_NOFOLLOW);
    GB_AUTO_CLOSE int file = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                    S_ISREG(replaced.st_mode) ? 0600 : 0666);
    if (file < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot create it");
    if (receive(client, target, change, file, err)) {
        if (set_mode(file, &replaced, gb_client_header(client, "Glovebox-File-Mode")) &&
            hand_over(outputs, file) && close(gb_take_fd(&file)) == 0 &&
            renameat(directory, temporary, directory, name) == 0)
            return true;
        gb_error_set_errno(err, GB_INTERNAL, "cannot put it in place");
    }
    unlinkat(directory, temporary, 0);
    return false;
}

static bool fetch_one(const gb_outputs *outputs, gb_client *client, const char *run_id,
                      const json_t *change, const char *path, gb_error *err)
{
    if (!*path || strcmp(path, ".") == 0 || !gb_path_check(path, strlen(path), err))
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE, "the server gave a name outside the workspace");
    const char *name = basename(path);
    GB_AUTO_FREE char *parents = gb_copy_bytes(path, (size_t)(name - path));
    GB_AUTO_CLOSE int directory = openat(outputs->root, ".", DIRECTORY_FLAGS);
    if (directory < 0 || !descend(outputs, &directory, parents, O_NOFOLLOW))
        return errno == ENOTDIR
                   ? GB_FAIL(err, GB_BAD_REQUEST,
                             "a link or a file is where its directory should be: move that away")
                   : GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make its directory");
    GB_AUTO_FREE char *target = gb_run_file_target(run_id, path);
    return replace(outputs, client, target, change, directory, name, err);
}

/* Whether the remaining files would fail in the same way. */
static bool is_hopeless(gb_status status)
{
    return status == GB_EXECUTION_UNAVAILABLE || status == GB_OUTCOME_UNKNOWN ||
           status == GB_WORKSPACE_LOST || status == GB_RUN_NOT_ACTIVE;
}

bool gb_outputs_fetch(const gb_outputs *outputs, gb_client *client, const char *run_id,
                      const json_t *result, gb_error *err)
{
    const json_t *changes = json_object_get(result, "files_changed");
    if (!json_is_array(changes))
        return GB_FAIL(err, GB_INTERNAL, "the server's result does not list the changed files");
    size_t failures = 0;
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        const char *kind = gb_json_string(json_object_get(change, "change"));
        if (kind && strcmp(kind, gb_change_kind_name(GB_DELETED)) == 0)
            continue;
        const char *escaped = gb_json_string(json_object_get(change, "path"));
        GB_AUTO_FREE char *path = gb_unescape_name(escaped ? escaped : "");
        if (fetch_one(outputs, client, run_id, change, path, err))
            continue;
        GB_AUTO_FREE char *shown = gb_printable(path);
        gb_error_wrap(err, "%.400s", shown);
        if (is_hopeless(err->status))
            return GB_WRAP(err, "--out is incomplete");
        failures++;
    }
    if (json_is_true(json_object_get(result, "files_changed_truncated")))
        return GB_FAIL(err, GB_TOO_LARGE,
                       "--out is incomplete: more than %zu files changed. Pack them with tar, or "
                       "keep scratch files in /tmp",
                       json_array_size(changes));
    return failures == 0 ||
           GB_WRAP(err, "--out lacks %zu file%s", failures, failures == 1 ? "" : "s, such as");
}

static bool holds(int directory, const char *name, const json_t *expected)
{
    GB_AUTO_CLOSE int file =
        openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    char sha256[GB_SHA256_SIZE];
    return file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size == json_integer_value(json_object_get(expected, "size_bytes")) &&
           gb_sha256_fd(file, UINT64_MAX, sha256, NULL) &&
           strcmp(sha256, json_string_value(json_object_get(expected, "sha256"))) == 0;
}

/* Some filesystems lack one of the two ways to take a name only if it is free. Sets errno. */
static bool publish(int directory, const char *temporary, const json_t *expected,
                    const char *wanted, char **name)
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
        if (placed || holds(directory, tried, expected)) {
            *name = GB_TAKE(tried);
            return true;
        }
    }
    errno = EEXIST;
    return false;
}

bool gb_outputs_add(const gb_outputs *outputs, gb_client *client, const char *target,
                    const json_t *expected, const char *wanted, char **name, gb_error *err)
{
    GB_AUTO_FREE char *temporary = temporary_name();
    GB_AUTO_CLOSE int file =
        openat(outputs->root, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot create it");
    bool added = receive(client, target, expected, file, err) &&
                 ((hand_over(outputs, file) && close(gb_take_fd(&file)) == 0 &&
                   publish(outputs->root, temporary, expected, wanted, name)) ||
                  GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot put it in place"));
    unlinkat(outputs->root, temporary, 0);
    return added;
}
