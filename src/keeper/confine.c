#include "keeper/confine.h"

#include "base/error.h"
#include "base/memory.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "images/catalog.h"
#include "wire/monitor.h"

#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

// clang-format off
static const int allowed[] = {
    SCMP_SYS(openat), SCMP_SYS(openat2), SCMP_SYS(getdents64), SCMP_SYS(statx), SCMP_SYS(fstatfs),
    SCMP_SYS(readlinkat), SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(ftruncate),
    SCMP_SYS(mkdirat), SCMP_SYS(symlinkat), SCMP_SYS(linkat), SCMP_SYS(unlinkat),
    SCMP_SYS(renameat), SCMP_SYS(renameat2), SCMP_SYS(fchmod), SCMP_SYS(fchmodat),
    SCMP_SYS(dup), SCMP_SYS(socketpair), SCMP_SYS(pipe2), SCMP_SYS(sync_file_range),
    SCMP_SYS(epoll_create1), SCMP_SYS(epoll_ctl), SCMP_SYS(fchownat), SCMP_SYS(setfsuid),
    SCMP_SYS(utimensat), SCMP_SYS(capset),
};
// clang-format on

/* Files that it makes belong to the sandbox's user, and it reads whatever mode that user sets. With
 * root it also acts for the sandbox's other accounts. No capability counts outside its user
 * namespace, which maps only this sandbox's ids. */
static bool act_for_the_user(bool root, gb_error *err)
{
    const uint32_t for_others = 1U << CAP_CHOWN | 1U << CAP_FOWNER | 1U << CAP_SETUID;
    uid_t user = root ? GB_KEEPER_FIRST_GUEST_ID : GB_SANDBOX_UID;
    setfsgid(user);
    setfsuid(user);
    if ((uid_t)setfsgid((gid_t)-1) != user || (uid_t)setfsuid((uid_t)-1) != user)
        return GB_FAIL(err, GB_INTERNAL, "cannot take the ids of the sandbox's user");
    umask(0);
    return gb_drop_bounding_set(err) &&
           gb_keep_capabilities(1U << CAP_DAC_OVERRIDE | (root ? for_others : 0), err);
}

bool gb_keeper_confine(bool root, gb_error *err)
{
    if (fchdir(GB_KEEPER_VOLUME_FD) != 0 || chroot(".") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter the volume");
    if (!act_for_the_user(root, err))
        return false;
    if (prctl(PR_SET_DUMPABLE, 0) != 0 || prctl(PR_SET_NAME, "glovebox-keeper") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot protect the keeper's memory");
    return gb_filter_allow_only(allowed, GB_COUNT(allowed), err);
}
