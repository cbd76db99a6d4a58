#include "cli/images/build.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/host/tool.h"
#include "cli/images/apt.h"
#include "cli/images/recipe.h"
#include "cli/images/store.h"
#include "cli/signals.h"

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

typedef struct build {
    int images;
    int scratch; /* the working directory, locked while the build lives */
    int signals;
    char *scratch_path;
} build;

static void remove_scratch(const char *path)
{
    const char *const argv[] = {"rm", "-rf", "--one-file-system", "--", path, NULL};
    gb_error reported_by_rm;
    gb_host_tool_run(&(gb_host_tool){.argv = argv}, &reported_by_rm);
}

static void build_release(build *work)
{
    if (work->scratch_path)
        remove_scratch(work->scratch_path);
    free(work->scratch_path);
    gb_close(&work->images);
    gb_close(&work->scratch);
    gb_close(&work->signals);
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

static bool take_over_process(build *work, gb_error *err)
{
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP, 0};
    if (!gb_signals_take(ending, &work->signals, err))
        return false;
    umask(022);
    /* EINVAL: the root of a chroot need not be a mount. */
    if (unshare(CLONE_NEWNS) != 0 ||
        (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0 && errno != EINVAL))
        return GB_FAIL_ERRNO(err, GB_INTERNAL,
                             "an image build needs a mount namespace (in a container, "
                             "CAP_SYS_ADMIN), and cannot make one");
    return true;
}

static bool enter_scratch(build *work, const char *image_dir, gb_error *err)
{
    if (!gb_make_directories(image_dir, 0755) ||
        (work->images = open(image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot use sandbox.image_dir %s", image_dir);
    if (!remove_abandoned(image_dir, work->images, err))
        return false;
    GB_AUTO_FREE char *path = gb_format("%s/" SCRATCH_PREFIX "XXXXXX", image_dir);
    if (!mkdtemp(path))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot write in %s", image_dir);
    work->scratch_path = GB_TAKE(path);
    work->scratch = lock_scratch(work->scratch_path);
    /* apt downloads as a user of its own, who must be able to pass through. */
    return (work->scratch >= 0 && fchmod(work->scratch, 0711) == 0 && fchdir(work->scratch) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter %s", work->scratch_path);
}

/* With namespaces of its own, a step's processes and mounts all end when it does. */
static bool run_step(const build *work, const char *const *argv, gb_error *err)
{
    gb_host_tool tool = {.argv = argv,

                         .namespaces = CLONE_NEWNS | CLONE_NEWPID,
                         .interrupt = &work->signals};
    return gb_host_tool_run(&tool, err);
}

static bool install_packages(const build *work, const char *packages, gb_error *err)
{
    GB_AUTO_FREE char *release = NULL;
    GB_AUTO_BUFFER sources = {0};
    GB_AUTO_BUFFER settings = {0};
    if (!gb_apt_sources(&release, &sources, err) || !gb_apt_settings(&settings, err))
        return false;
    if (!gb_write_file(work->scratch, "sources.list", sources.data, 0600) ||
        !gb_write_file(work->scratch, "apt.conf", settings.data, 0600))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", work->scratch_path);
    fprintf(stderr, "[1/3] Installing packages from Debian %s\n", release);
    const char *const argv[] = {
        "mmdebstrap",
        "--mode=root",
        "--format=directory",
        "--variant=essential",
        "--skip=check/signed-by", /* the sources name their key */
        "--setup-hook=cp -p apt.conf \"$1/etc/apt/apt.conf.d/50host\"",
        "--aptopt=quiet 2",
        "--aptopt=Dpkg::Use-Pty false",
        /* Saves converting /usr afterwards. It downloads, so it follows the host's settings. */
        "--hook-dir=/usr/share/mmdebstrap/hooks/maybe-merged-usr",
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-include=/usr/share/doc/*/copyright",
        "--dpkgopt=path-exclude=/usr/share/info/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*/*",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        "--dpkgopt=path-include=/usr/share/man/man[1-9]",
        "--include",
        packages,
        release,
        "root",
        "sources.list",
        NULL,
    };
    return run_step(work, argv, err);
}

static bool pack(const build *work, gb_error *err)
{
    GB_AUTO_FREE char *script = gb_recipe_script();
    const char *const finish[] = {"chroot", "root", "/bin/sh", "-ec", script, NULL};
    /* gVisor maps a file straight from the image, which takes whole, uncompressed blocks. Extended
     * attributes are left out, and file capabilities with them. */
    static const char *const make_image[] = {
        "mkfs.erofs", "--quiet", "-x-1", "-Enoinline_data", "image", "root", NULL,
    };
    fputs("[2/3] Preparing the root for a sandbox\n", stderr);
    if (!run_step(work, finish, err))
        return false;
    fputs("[3/3] Writing the image\n", stderr);
    return run_step(work, make_image, err);
}

bool gb_image_build(const char *image_dir, const char *name, const gb_strings *extra_packages,
                    char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    GB_AUTO_BUFFER packages = {0};
    if (!gb_image_check_name(name, err) ||
        !gb_recipe_packages(name, extra_packages, &packages, err))
        return false;
    if (geteuid() != 0)
        return GB_FAIL(err, GB_FORBIDDEN, "building an image needs root: run it with sudo");
    GB_CLEANUP(build_release) build work = {.images = -1, .scratch = -1, .signals = -1};
    if (!take_over_process(&work, err) || !enter_scratch(&work, image_dir, err) ||
        !install_packages(&work, packages.data, err) || !pack(&work, err))
        return GB_WRAP(err, "the image \"%s\" was not built", name);
    return gb_image_install(work.images, "image", name, digest, err);
}
