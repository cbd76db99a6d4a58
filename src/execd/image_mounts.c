#include "execd/image_mounts.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "execd/loop.h"
#include "execd/overlay.h"
#include "process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* A filesystem that drops out lives on for as long as a sandbox has it mounted. */
#define KEPT_MAX 32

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
    bool mounted = mount_device(image->device, mount, err);
    prune(mounts);
    return mounted;
}

/* Linux has mount_setattr since 5.12, and maps the ids of EROFS since 5.19. */
static bool map_ids(int mount, const char *id_map, gb_error *err)
{
    GB_AUTO_CLOSE int users = -1;
    if (!gb_user_namespace_new(id_map, &users, err))
        return false;
    struct mount_attr mapped = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)users};
    return mount_setattr(mount, "", AT_EMPTY_PATH, &mapped, sizeof mapped) == 0 ||
           errno == ENOSYS || errno == EINVAL ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot map the image's ids");
}

bool gb_image_mounts_open(gb_image_mounts *mounts, int image, const char *id_map, int volume,
                          int *mount, gb_error *err)
{
    GB_AUTO_CLOSE int made = -1;
    if (!mount_shared(mounts, image, &made, err) || (id_map && !map_ids(made, id_map, err)))
        return false;
    if (volume >= 0)
        return gb_overlay_mount(&made, 1, volume, mount, err);
    *mount = gb_take_fd(&made);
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
