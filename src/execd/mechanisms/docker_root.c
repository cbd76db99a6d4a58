#include "execd/mechanisms/docker_root.h"

#include "base/error.h"
#include "base/fd.h"

#include <glovebox/workspace.h>

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct job {
    int container; /* a pidfd */
    int image, volume;
    uid_t user;
    bool done;
    gb_error *err;
} job;

/* What the new root takes from the old. Docker has masked the dangerous parts of the first two. */
static const struct {
    const char *from, *to;
} carried[] = {
    {"/proc", "/proc"},
    {"/sys", "/sys"},
    {"/dev", "/dev"},
    {GB_DOCKER_RUN, GB_DOCKER_RUN},
    {GB_DOCKER_VOLUME "/" GB_VOLUME_WORKSPACE, GB_WORKSPACE_ROOT},
    {GB_DOCKER_VOLUME "/" GB_VOLUME_TMP, "/tmp"},
};

static bool attach(int mount, const char *path)
{
    return move_mount(mount, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

/* pivot_root takes the waiting guest along. After it, no link in the image can lead out of it. */
static bool pivot(const job *self)
{
    int trees[GB_COUNT(carried)];
    size_t count = 0;
    bool ok = attach(self->image, GB_DOCKER_IMAGE) && attach(self->volume, GB_DOCKER_VOLUME);
    for (; ok && count < GB_COUNT(carried); count++) {
        trees[count] = open_tree(AT_FDCWD, carried[count].from,
                                 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
        ok = trees[count] >= 0;
    }
    ok = ok && chdir(GB_DOCKER_IMAGE) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 &&
         umount2(".", MNT_DETACH) == 0;
    for (size_t i = 0; i < count; i++) {
        ok = ok && attach(trees[i], carried[i].to);
        gb_close(&trees[i]);
    }
    return ok;
}

static bool cover(const char *name, const char *text)
{
    GB_AUTO_FREE char *ours = gb_format(GB_DOCKER_RUN "/%s", name);
    GB_AUTO_FREE char *images = gb_format("/etc/%s", name);
    return gb_write_file(AT_FDCWD, ours, text, 0644) &&
           mount(ours, images, NULL, MS_BIND, NULL) == 0;
}

/* With no user namespace, the user's number inside is the host's, which the image cannot know. */
static bool name_the_user(uid_t user)
{
    const char *shell = access("/bin/bash", F_OK) == 0 ? "/bin/bash" : "/bin/sh";
    GB_AUTO_FREE char *users = gb_format("root:x:0:0:root:/root:/bin/sh\n"
                                         "sandbox:x:%u:%u:sandbox:" GB_WORKSPACE_ROOT ":%s\n",
                                         user, user, shell);
    GB_AUTO_FREE char *groups = gb_format("root:x:0:\nsandbox:x:%u:\n", user);
    return cover("passwd", users) && cover("group", groups);
}

/* A thread that has its own root can enter a mount namespace, and ends there. */
static void *work_inside(void *argument)
{
    job *self = argument;
    self->done = (unshare(CLONE_FS) == 0 && setns(self->container, CLONE_NEWNS) == 0 &&
                  pivot(self) && name_the_user(self->user)) ||
                 GB_FAIL_ERRNO(self->err, GB_INTERNAL, "cannot give the container its root");
    return NULL;
}

bool gb_docker_replace_root(const gb_sandbox *sandbox, gb_error *err)
{
    GB_AUTO_CLOSE int image = -1;
    GB_AUTO_CLOSE int volume = -1;
    if (!gb_image_mounts_open(&sandbox->host->image_mounts, sandbox->image, NULL, -1, &image,
                              err) ||
        !gb_disk_mount(&sandbox->disk, &volume, err))
        return false;
    job self = {sandbox->anchor.process.fd, image, volume, sandbox->identity.user, false, err};
    pthread_t thread;
    if (pthread_create(&thread, NULL, work_inside, &self) != 0)
        return GB_FAIL(err, GB_INTERNAL, "cannot start a thread");
    pthread_join(thread, NULL);
    return self.done;
}
