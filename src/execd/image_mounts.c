#include "execd/image_mounts.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "execd/loop.h"
#include "execd/overlay.h"
#include "images/index.h"
#include "process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* A filesystem that drops out lives on for as long as a sandbox has it mounted. */
#define KEPT_MAX 128

/* overlayfs cannot look into a closed directory whose owner has no mapping, even under an open one.
 * These ids stay as they are, and no sandbox without root has any of them. */
#define OTHER_IDS "1 1 999\n1001 1001 64535\n"

typedef struct gb_mounted_image {
    struct gb_mounted_image *next;
    int file, mount;
    struct stat status; /* of the file when it was mounted */
    char device[GB_DEVICE_SIZE];
} mounted_image;

static void discard(mounted_image **link)
{
    mounted_image *image = *link;
    *link = image->next;
    gb_close(&image->mount);
    gb_close(&image->file);
    free(image);
}

/* Removing a file moves its ctime, as writing to it does. */
static bool is_version_of(const mounted_image *image, int file)
{
    struct stat now;
    return fstat(file, &now) == 0 && now.st_dev == image->status.st_dev &&
           now.st_ino == image->status.st_ino &&
           memcmp(&now.st_ctim, &image->status.st_ctim, sizeof now.st_ctim) == 0;
}

static void prune(gb_image_mounts *mounts)
{
    size_t kept = 0;
    for (mounted_image **link = &mounts->latest; *link;)
        if (is_version_of(*link, (*link)->file) && ++kept <= KEPT_MAX)
            link = &(*link)->next;
        else
            discard(link);
}

static bool mount_device(const char *device, int *mount, gb_error *err)
{
    GB_AUTO_CLOSE int context = fsopen("erofs", FSOPEN_CLOEXEC);
    bool mounted =
        context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0) == 0 &&
        fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) == 0 &&
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0 &&
        (*mount = fsmount(context, FSMOUNT_CLOEXEC,
                          MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)) >= 0;
    return mounted || GB_FAIL_ERRNO(err, GB_INTERNAL,
                                    "cannot mount the image, for which the kernel needs EROFS "
                                    "(try `modprobe erofs`)");
}

static bool mount_file(int file, mounted_image *image, gb_error *err)
{
    /* Opened again, so that the device does not share the lock that marks the image as in use. */
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", file);
    GB_AUTO_CLOSE int loop = -1;
    image->file = open(path, O_RDONLY | O_CLOEXEC);
    if (image->file < 0 || fstat(image->file, &image->status) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the image");
    return gb_loop_attach(image->file, LO_FLAGS_READ_ONLY, &loop, image->device, err) &&
           mount_device(image->device, &image->mount, err);
}

static bool mount_shared(gb_image_mounts *mounts, int file, int *mount, gb_error *err)
{
    GB_LOCKED(&mounts->mutex);
    mounted_image **link = &mounts->latest;
    while (*link && !is_version_of(*link, file))
        link = &(*link)->next;
    if (!*link) {
        *link = gb_alloc(sizeof **link);
        (*link)->mount = -1;
        if (!mount_file(file, *link, err)) {
            discard(link);
            return false;
        }
    }
    mounted_image *image = *link;
    *link = image->next;
    image->next = mounts->latest;
    mounts->latest = image;
    return mount_device(image->device, mount, err);
}

/* Linux has mount_setattr since 5.12, and maps the ids of EROFS since 5.19. */
static bool map_ids(int mount, int users, gb_error *err)
{
    struct mount_attr mapped = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)users};
    return mount_setattr(mount, "", AT_EMPTY_PATH, &mapped, sizeof mapped) == 0 ||
           errno == ENOSYS || errno == EINVAL ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot map the image's ids");
}

typedef struct stack {
    int mounts[GB_INDEX_LAYERS_MAX]; /* the top one first */
    size_t count;
} stack;

static void release_stack(stack *layers)
{
    while (layers->count)
        gb_close(&layers->mounts[--layers->count]);
}

static bool add_mount(gb_image_mounts *mounts, int file, int users, stack *layers, gb_error *err)
{
    int *made = &layers->mounts[layers->count++];
    *made = -1;
    return mount_shared(mounts, file, made, err) && (users < 0 || map_ids(*made, users, err));
}

static bool add_layers(gb_image_mounts *mounts, const gb_image_index *index, bool has_root,
                       int users, stack *layers, gb_error *err)
{
    for (size_t i = index->count; i-- > 0;) {
        GB_AUTO_CLOSE int file = -1;
        if (has_root && index->layers[i].kind == GB_LAYER_PLAIN)
            continue;
        if (!gb_layer_open(mounts->directory, index->layers[i].digest, &file, err) ||
            !add_mount(mounts, file, users, layers, err))
            return false;
    }
    return true;
}

bool gb_image_mounts_open(gb_image_mounts *mounts, int image, const char *id_map, int volume,
                          int *mount, gb_error *err)
{
    gb_image_index index;
    if (!gb_image_index_read(image, &index, err))
        return false;
    bool has_root = volume >= 0;
    GB_AUTO_FREE char *ids =
        id_map ? gb_format("%s%s", id_map, index.count && !has_root ? OTHER_IDS : "") : NULL;
    GB_AUTO_CLOSE int users = -1;
    GB_CLEANUP(release_stack) stack layers = {0};
    bool mounted = (!ids || gb_user_namespace_new(ids, &users, err)) &&
                   (index.count ? add_layers(mounts, &index, has_root, users, &layers, err)
                                : add_mount(mounts, image, users, &layers, err));
    gb_image_mounts_prune(mounts);
    if (!mounted)
        return false;
    if (has_root || layers.count > 1)
        return gb_overlay_mount(layers.mounts, layers.count, volume, mount, err);
    *mount = gb_take_fd(&layers.mounts[0]);
    return true;
}

void gb_image_mounts_prune(gb_image_mounts *mounts)
{
    GB_LOCKED(&mounts->mutex);
    prune(mounts);
}

void gb_image_mounts_release(gb_image_mounts *mounts)
{
    while (mounts->latest)
        discard(&mounts->latest);
    pthread_mutex_destroy(&mounts->mutex);
}
