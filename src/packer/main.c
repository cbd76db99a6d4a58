/* glovebox-packer: packs one sandbox's files into a snapshot's stream, or unpacks one into a new
 * sandbox, and exits. It is root only over that sandbox's ids. It has no network, no other process
 * in sight, the volume as its root directory and a system call filter. */
#include "base/error.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "packer/trees.h"
#include "wire/monitor.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define OVER_FILES (1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_CHOWN | 1U << CAP_FSETID)

// clang-format off
static const int calls[] = {
    SCMP_SYS(openat), SCMP_SYS(getdents64), SCMP_SYS(pread64), SCMP_SYS(readlinkat),
    SCMP_SYS(fstatfs),
    /* The rest are only for unpacking. */
    SCMP_SYS(ftruncate), SCMP_SYS(mkdirat), SCMP_SYS(mknodat), SCMP_SYS(symlinkat),
    SCMP_SYS(linkat), SCMP_SYS(unlinkat), SCMP_SYS(fchmod), SCMP_SYS(fchmodat), SCMP_SYS(fchown),
    SCMP_SYS(fchownat), SCMP_SYS(utimensat),
};
// clang-format on
#define PACKING_CALLS 5

static bool confine(const gb_packer_task *task, gb_error *err)
{
    struct rlimit files; /* Each level of directories takes up to three. */
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) != 0 ||
        fchdir(GB_PACKER_VOLUME_FD) != 0 || chroot(".") != 0 || prctl(PR_SET_DUMPABLE, 0) != 0 ||
        prctl(PR_SET_NAME, "glovebox-packer") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter the volume");
    return gb_drop_bounding_set(err) &&
           gb_keep_capabilities(task->unpack ? OVER_FILES : 1U << CAP_DAC_READ_SEARCH, err) &&
           gb_filter_allow_only(calls, task->unpack ? GB_COUNT(calls) : PACKING_CALLS, err);
}

static bool open_tree_if(bool wanted, int parent, const char *name, int *tree)
{
    *tree = wanted ? gb_directory_open(parent, name) : -1;
    return !wanted || *tree >= 0;
}

static bool run(const char **why_no_memory, gb_error *err)
{
    gb_packer_task task;
    gb_trees trees;
    if (getpid() != 1 || pread(STDIN_FILENO, &task, sizeof task, 0) != sizeof task)
        return GB_FAIL(err, GB_INTERNAL, "only glovebox-execd starts this program");
    if (!confine(&task, err))
        return false;
    if (!open_tree_if(true, AT_FDCWD, GB_VOLUME_WORKSPACE, &trees.workspace) ||
        !open_tree_if(true, AT_FDCWD, GB_VOLUME_TMP, &trees.tmp) ||
        !open_tree_if(task.origin.root, GB_PACKER_ROOT_FD, ".", &trees.root) ||
        !open_tree_if(task.origin.root && !task.unpack, GB_PACKER_IMAGE_FD, ".", &trees.image) ||
        !open_tree_if(task.memory, GB_PACKER_MEMORY_FD, ".", &trees.memory))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the sandbox's files");
    return task.unpack ? gb_unpack_trees(&task, &trees, GB_PACKER_STREAM_FD, why_no_memory, err)
                       : gb_pack_trees(&task, &trees, GB_PACKER_STREAM_FD, err);
}

static int status_of(const gb_error *err)
{
    return err->status == GB_EXECUTION_REJECTED      ? GB_PACKER_REJECTED
           : err->status == GB_QUOTA_EXCEEDED        ? GB_PACKER_TOO_LARGE
           : err->status == GB_EXECUTION_UNAVAILABLE ? GB_PACKER_NO_ROOM
                                                     : 1;
}

/* It leaves by _exit, since the filter allows little of what runs at exit. */
int main(void)
{
    const char *why_no_memory = NULL;
    gb_error err;
    bool done = run(&why_no_memory, &err);
    if (!done || why_no_memory)
        dprintf(STDERR_FILENO, "%s", done ? why_no_memory : err.message);
    _exit(!done ? status_of(&err) : why_no_memory ? GB_PACKER_WITHOUT_MEMORY : GB_PACKER_DONE);
}
