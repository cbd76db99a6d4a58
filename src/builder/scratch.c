#include "builder/scratch.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/signals.h"
#include "base/text.h"
#include "builder/store.h"
#include "builder/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCRATCH_PREFIX ".build-"

static void remove_scratch(const char *path)
{
    const char *const argv[] = {"rm", "-rf", "--one-file-system", "--", path, NULL};
    gb_error reported_by_rm;
    gb_host_tool_run(&(gb_host_tool){.argv = argv}, &reported_by_rm);
}

void gb_scratch_release(gb_scratch *scratch)
{
    if (scratch->path)
        remove_scratch(scratch->path);
    free(scratch->path);
    gb_close(&scratch->images);
    gb_close(&scratch->directory);
    gb_close(&scratch->signals);
}

static int lock_scratch(const char *path)
{
    GB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 ? gb_take_fd(&fd) : -1;
}

/* A build that was killed outright could not clean up after itself. */
static bool remove_abandoned(const char *image_dir, int images, gb_error *err)
{
    GB_AUTO_STRINGS entries = {0};
    if (!gb_image_entries(images, &entries, err))
        return false;
    for (size_t i = 0; i < entries.count; i++) {
        GB_AUTO_FREE char *path = gb_format("%s/%s", image_dir, entries.items[i]);
        GB_AUTO_CLOSE int lock =
            gb_starts_with(entries.items[i], SCRATCH_PREFIX) ? lock_scratch(path) : -1;
        if (lock >= 0)
            remove_scratch(path);
    }
    return true;
}

static bool take_over_process(gb_scratch *scratch, gb_error *err)
{
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP, 0};
    if (!gb_signals_take(ending, &scratch->signals, err))
        return false;
    umask(022);
    /* EINVAL: the root of a chroot need not be a mount. */
    if (unshare(CLONE_NEWNS) != 0 ||
        (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0 && errno != EINVAL))
        return GB_FAIL_ERRNO(err, GB_INTERNAL,
                             "making an image needs a mount namespace (in a container, "
                             "CAP_SYS_ADMIN), and cannot make one");
    return true;
}

bool gb_scratch_enter(gb_scratch *scratch, const char *image_dir, gb_error *err)
{
    if (geteuid() != 0)
        return GB_FAIL(err, GB_FORBIDDEN, "making an image needs root: run it with sudo");
    if (!take_over_process(scratch, err))
        return false;
    if (!gb_make_directories(image_dir, 0755) ||
        (scratch->images = open(image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use sandbox.image_dir %s", image_dir);
    /* So that no other takes the new directory for abandoned before it is locked. */
    GB_AUTO_CLOSE int lock = -1;
    if (!gb_image_lock(scratch->images, &lock, err) ||
        !remove_abandoned(image_dir, scratch->images, err))
        return false;
    GB_AUTO_FREE char *path = gb_format("%s/" SCRATCH_PREFIX "XXXXXX", image_dir);
    if (!mkdtemp(path))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot write in %s", image_dir);
    scratch->path = GB_TAKE(path);
    scratch->directory = lock_scratch(scratch->path);
    return (scratch->directory >= 0 && fchdir(scratch->directory) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter %s", scratch->path);
}

bool gb_scratch_run(const gb_scratch *scratch, gb_host_tool tool, gb_error *err)
{
    tool.namespaces |= CLONE_NEWNS | CLONE_NEWPID;
    tool.interrupt = &scratch->signals;
    return gb_host_tool_run(&tool, err);
}

bool gb_scratch_add_manifest(const gb_manifest *manifest, gb_error *err)
{
    GB_AUTO_FREE char *text = NULL;
    if (!gb_manifest_format(manifest, &text, err))
        return false;
    /* Both are made beside the root and renamed into it, which follows no link of the image. */
    return (gb_make_directories("own", 0755) &&
            gb_write_file(AT_FDCWD, "own/manifest", text, 0644) &&
            (!manifest->workspace || rename("seed", "own/workspace") == 0) &&
            rename("own", "root" GB_IMAGE_OWN_DIRECTORY) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot add the image's manifest");
}

bool gb_scratch_install(const gb_scratch *scratch, const gb_manifest *manifest, const char *name,
                        char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    static const char *const argv[] = {GB_MKFS_EROFS, "image", "root", NULL};
    fputs("[3/3] Writing the image\n", stderr);
    return gb_scratch_add_manifest(manifest, err) &&
           gb_scratch_run(scratch, (gb_host_tool){.argv = argv}, err) &&
           gb_image_install(scratch->images, "image", name, digest, err);
}
