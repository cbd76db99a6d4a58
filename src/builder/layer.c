/* As in furnish.c, a parent is opened inside the tree, and no call follows the last name. */
#include "builder/layer.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/confine.h"
#include "builder/store.h"
#include "builder/tree.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define NOBODY 65534

typedef struct member {
    struct archive *archive;
    struct archive_entry *entry;
    gb_tree_path path;
} member;

/* Directories and their times, which are set last, since each new entry moves them. */
typedef struct dated_directory {
    char *path;
    struct timespec modified;
} dated_directory;

typedef bool visitor(const member *at, gb_buffer *directories); /* sets errno */

static bool is_directory(int parent, const char *name)
{
    struct stat status;
    return fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

static bool empty_directory(int directory)
{
    GB_AUTO_STRINGS names = {0};
    gb_error from_errno;
    bool ok = gb_image_entries(directory, &names, &from_errno);
    for (size_t i = 0; ok && i < names.count; i++)
        ok = !gb_tree_is_name(names.items[i]) || gb_tree_discard(directory, names.items[i]);
    return ok;
}

/* A whiteout hides only what lower layers have, wherever it stands in the archive, so all of them
 * come first. A link that the layer replaces with a directory must not lead them elsewhere. */
static bool remove_hidden(const member *at, gb_buffer *directories)
{
    (void)directories;
    const char *name = at->path.name;
    bool is_whiteout = gb_starts_with(name, WHITEOUT);
    if (!is_whiteout && archive_entry_filetype(at->entry) != AE_IFDIR)
        return true;
    GB_AUTO_CLOSE int parent = gb_tree_open(at->path.parent, O_PATH | O_DIRECTORY);
    if (parent < 0)
        return true;
    if (strcmp(name, OPAQUE) == 0)
        return empty_directory(parent);
    name += is_whiteout ? strlen(WHITEOUT) : 0;
    return !gb_tree_is_name(name) || (!is_whiteout && is_directory(parent, name)) ||
           gb_tree_discard(parent, name);
}

static uid_t mapped(la_int64_t id)
{
    return id >= 0 && id < GB_CONFINED_IDS ? (uid_t)id : NOBODY;
}

static struct timespec modified(const member *at)
{
    long nanoseconds = archive_entry_mtime_nsec(at->entry);
    return (struct timespec){GB_MAX(archive_entry_mtime(at->entry), 0), nanoseconds};
}

static bool set_attributes(const member *at, int parent)
{
    const char *name = at->path.name;
    const struct timespec times[] = {modified(at), modified(at)};
    return fchownat(parent, name, mapped(archive_entry_uid(at->entry)),
                    mapped(archive_entry_gid(at->entry)), AT_SYMLINK_NOFOLLOW) == 0 &&
           (archive_entry_filetype(at->entry) == AE_IFLNK ||
            fchmodat(parent, name, archive_entry_perm(at->entry) & 07777, 0) == 0) &&
           utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool put_directory(const member *at, int parent, gb_buffer *directories)
{
    const char *name = at->path.name;
    dated_directory dated = {gb_format("%s/%s", at->path.parent, name), modified(at)};
    gb_buffer_append(directories, &dated, sizeof dated);
    return is_directory(parent, name) ||
           (gb_tree_discard(parent, name) && mkdirat(parent, name, 0700) == 0);
}

static bool put_file(const member *at, int parent)
{
    GB_AUTO_CLOSE int file =
        openat(parent, at->path.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return file >= 0 && archive_read_data_into_fd(at->archive, file) == ARCHIVE_OK &&
           ftruncate(file, archive_entry_size(at->entry)) == 0;
}

/* Linked outside the tree first, since its target may be the name that it replaces. */
static bool put_hard_link(const member *at, int parent, const char *target)
{
    GB_CLEANUP(gb_tree_path_release) gb_tree_path old = gb_tree_split(target);
    GB_AUTO_CLOSE int old_parent = gb_tree_open(old.parent, O_PATH | O_DIRECTORY);
    return old_parent >= 0 && linkat(old_parent, old.name, AT_FDCWD, "link", 0) == 0 &&
           gb_tree_discard(parent, at->path.name) &&
           renameat(AT_FDCWD, "link", parent, at->path.name) == 0;
}

static bool add(const member *at, gb_buffer *directories)
{
    const char *name = at->path.name, *hard_link = archive_entry_hardlink(at->entry);
    mode_t type = archive_entry_filetype(at->entry);
    if (!gb_tree_is_name(name) || gb_starts_with(name, WHITEOUT) ||
        (!hard_link && type != AE_IFDIR && type != AE_IFREG && type != AE_IFLNK))
        return true;
    GB_AUTO_CLOSE int parent = gb_tree_make_directory(at->path.parent);
    if (parent < 0)
        return false;
    if (hard_link)
        return put_hard_link(at, parent, hard_link);
    if (type == AE_IFDIR)
        return put_directory(at, parent, directories) && set_attributes(at, parent);
    const char *target = archive_entry_symlink(at->entry);
    return gb_tree_discard(parent, name) &&
           (type == AE_IFREG ? put_file(at, parent)
                             : symlinkat(target ? target : "", parent, name) == 0) &&
           set_attributes(at, parent);
}

static void close_archive(struct archive **archive)
{
    archive_read_free(*archive);
}

static bool visit_all(const char *file, visitor *visit, gb_buffer *directories, gb_error *err)
{
    GB_CLEANUP(close_archive) struct archive *archive = archive_read_new();
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_format_tar(archive);
    archive_read_support_format_empty(archive);
    int state = archive_read_open_filename(archive, file, 1 << 16);
    /* A warning is about a name that is not ASCII, which is taken as its bytes. */
    while (state == ARCHIVE_OK || state == ARCHIVE_WARN) {
        member at = {.archive = archive};
        state = archive_read_next_header(archive, &at.entry);
        const char *name =
            state == ARCHIVE_OK || state == ARCHIVE_WARN ? archive_entry_pathname(at.entry) : NULL;
        if (!name)
            break;
        at.path = gb_tree_split(name);
        errno = 0;
        bool visited = visit(&at, directories);
        int cause = errno;
        gb_tree_path_release(&at.path);
        if (visited)
            continue;
        if (!cause)
            break;
        GB_AUTO_FREE char *shown = gb_printable(name);
        errno = cause;
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot unpack its file %.200s", shown);
    }
    return state == ARCHIVE_EOF ||
           GB_FAIL(err, GB_BAD_REQUEST, "a layer is damaged, or is not a tar archive");
}

bool gb_layer_apply(const char *archive, bool has_lower, gb_error *err)
{
    GB_AUTO_BUFFER directories = {0};
    bool applied = (!has_lower || visit_all(archive, remove_hidden, &directories, err)) &&
                   visit_all(archive, add, &directories, err);
    for (size_t at = 0; at < directories.length; at += sizeof(dated_directory)) {
        dated_directory dated;
        memcpy(&dated, directories.data + at, sizeof dated);
        GB_AUTO_CLOSE int directory = gb_tree_open(dated.path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
        futimens(directory, (struct timespec[]){dated.modified, dated.modified});
        free(dated.path);
    }
    return applied;
}
