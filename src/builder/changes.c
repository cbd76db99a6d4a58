/* A layer is gathered in a directory of hard links. Those stay to the end, so no inode number is
 * used twice, and a file that has the same one is the same file. */
#include "builder/changes.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/tree.h"
#include "process/tool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEPTH_MAX 200

typedef struct gb_known_file {
    char *name;
    ino_t inode;
    mode_t mode; /* 0 until it has been seen */
    uid_t user;
    gid_t group;
    struct timespec modified;
    struct gb_known_file *children; /* in byte order */
    size_t count;
} known_file;

/* A directory of the layer, which is made when something is first put in it. */
typedef struct place {
    struct place *parent;
    const char *name;
    int fd, depth;
} place;

static void forget_children(known_file *file) // NOLINT(misc-no-recursion): to DEPTH_MAX
{
    for (size_t i = 0; i < file->count; i++) {
        forget_children(&file->children[i]);
        free(file->children[i].name);
    }
    free(GB_TAKE(file->children));
    file->count = 0;
}

static int reach(place *at) // NOLINT(misc-no-recursion): to DEPTH_MAX
{
    if (at->fd == -1 && mkdirat(reach(at->parent), at->name, 0700) == 0)
        at->fd = openat(at->parent->fd, at->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return at->fd;
}

static bool is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

/* A time that the work itself left would make each import's layer a different one. */
static bool settle_time(const gb_changes *changes, int parent, const known_file *known,
                        struct stat *status)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (is_before(status->st_mtim, changes->began) || is_before(now, status->st_mtim))
        return true;
    bool was_directory = S_ISDIR(known->mode) && S_ISDIR(status->st_mode);
    status->st_mtim = was_directory ? known->modified : (struct timespec){.tv_sec = 1};
    return utimensat(parent, known->name, (struct timespec[]){status->st_mtim, status->st_mtim},
                     AT_SYMLINK_NOFOLLOW) == 0;
}

/* Returns whether it differs from what was known. */
static bool take_note(known_file *known, const struct stat *status)
{
    bool same = known->mode == status->st_mode && known->user == status->st_uid &&
                known->group == status->st_gid &&
                memcmp(&known->modified, &status->st_mtim, sizeof known->modified) == 0 &&
                (S_ISDIR(status->st_mode) || known->inode == status->st_ino);
    known->inode = status->st_ino;
    known->mode = status->st_mode;
    known->user = status->st_uid;
    known->group = status->st_gid;
    known->modified = status->st_mtim;
    return !same;
}

static int is_child(const struct dirent *entry)
{
    return gb_tree_is_name(entry->d_name);
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool put_whiteout(place *layer, const char *name)
{
    return mknodat(reach(layer), name, S_IFCHR, 0) == 0 &&
           fchownat(layer->fd, name, 0, 0, 0) == 0 &&
           utimensat(layer->fd, name, (struct timespec[2]){0}, 0) == 0;
}

/* Brings the list of children up to date, with a whiteout for each that has gone. */
static bool list_children(int directory, known_file *known, place *layer)
{
    GB_AUTO_FREE struct dirent **found = NULL;
    int count = scandirat(directory, ".", &found, is_child, by_bytes);
    if (count < 0)
        return false;
    known_file *children = gb_alloc(((size_t)count + 1) * sizeof *children);
    bool ok = true;
    size_t old = 0;
    for (int i = 0; i <= count; i++) {
        const char *name = i < count ? found[i]->d_name : NULL;
        for (; old < known->count && (!name || strcmp(known->children[old].name, name) < 0); old++)
            ok = ok && put_whiteout(layer, known->children[old].name);
        if (!name)
            break;
        if (old < known->count && strcmp(known->children[old].name, name) == 0) {
            children[i] = known->children[old];
            known->children[old++] = (known_file){0};
        } else {
            children[i].name = gb_copy_string(name);
        }
        free(found[i]);
    }
    forget_children(known);
    known->children = children;
    known->count = (size_t)count;
    return ok;
}

static bool copy_attributes(const known_file *known, int directory)
{
    return fchown(directory, known->user, known->group) == 0 &&
           fchmod(directory, known->mode & 07777) == 0 &&
           futimens(directory, (struct timespec[]){known->modified, known->modified}) == 0;
}

/* Sets errno. */
// NOLINTNEXTLINE(misc-no-recursion): to DEPTH_MAX
static bool gather(const gb_changes *changes, int parent, known_file *known, place *layer)
{
    struct stat status;
    if (fstatat(parent, known->name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !settle_time(changes, parent, known, &status))
        return false;
    bool changed = take_note(known, &status);
    if (!S_ISDIR(status.st_mode)) {
        forget_children(known);
        return !changed || linkat(parent, known->name, reach(layer), known->name, 0) == 0;
    }
    errno = ELOOP;
    if (layer->depth > DEPTH_MAX)
        return false;
    GB_AUTO_CLOSE int directory =
        openat(parent, known->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    place inside = {layer, known->name, -1, layer->depth + 1};
    bool ok = directory >= 0 && (!changed || reach(&inside) >= 0) &&
              list_children(directory, known, &inside);
    for (size_t i = 0; ok && i < known->count; i++)
        ok = gather(changes, directory, &known->children[i], &inside);
    ok = ok && (inside.fd < 0 || copy_attributes(known, inside.fd));
    gb_close(&inside.fd);
    return ok;
}

gb_changes gb_changes_begin(void)
{
    gb_changes changes = {.root = gb_alloc(sizeof(known_file))};
    changes.root->name = gb_copy_string("root");
    clock_gettime(CLOCK_REALTIME_COARSE, &changes.began);
    return changes;
}

void gb_changes_release(gb_changes *changes)
{
    forget_children(changes->root);
    free(changes->root->name);
    free(GB_TAKE(changes->root));
}

bool gb_changes_possible(void)
{
    return mknod("whiteout", S_IFCHR, 0) == 0;
}

bool gb_changes_write(gb_changes *changes, const char *layer, gb_error *err)
{
    GB_AUTO_FREE char *name = gb_format("changes-%u", changes->layers++);
    GB_AUTO_FREE char *tree = gb_format("%s/root", name);
    place here = {.fd = AT_FDCWD}, top = {&here, name, -1, 0};
    bool gathered = gather(changes, AT_FDCWD, changes->root, &top);
    bool is_empty = top.fd < 0;
    gb_close(&top.fd);
    if (!gathered && errno == ELOOP)
        return GB_FAIL(err, GB_BAD_REQUEST, "its directories are over %d deep", DEPTH_MAX);
    if (!gathered)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot gather a layer");
    /* The date is the image's own, and the latest that a file keeps. */
    const char *const argv[] = {"env",         "SOURCE_DATE_EPOCH=4102444800",
                                GB_MKFS_EROFS, "-U00000000-0000-0000-0000-000000000000",
                                layer,         tree,
                                NULL};
    return is_empty || !layer || gb_host_tool_run(&(gb_host_tool){.argv = argv}, err);
}
