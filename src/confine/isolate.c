#include "confine/isolate.h"

#include "base/error.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/identity.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

static bool enter_user_namespace(uid_t uid, gid_t gid, gb_error *err)
{
    GB_AUTO_FREE char *users = gb_format("%u %u 1", uid, uid);
    GB_AUTO_FREE char *groups = gb_format("%u %u 1", gid, gid);
    return (unshare(CLONE_NEWUSER) == 0 &&
            gb_write_file(AT_FDCWD, "/proc/self/uid_map", users, 0) &&
            gb_write_file(AT_FDCWD, "/proc/self/setgroups", "deny", 0) &&
            gb_write_file(AT_FDCWD, "/proc/self/gid_map", groups, 0)) ||
           GB_FAIL_ERRNO(err, GB_CONFIGURATION,
                         "cannot make a user namespace; allow that, or start it as root");
}

bool gb_isolate(int directory, uid_t uid, gid_t gid, gb_error *err)
{
    static const int calls[] = {SCMP_SYS(accept4), SCMP_SYS(socket), SCMP_SYS(connect),
                                SCMP_SYS(getsockopt)};
    if (geteuid() != 0 && !enter_user_namespace(uid, gid, err))
        return false;
    if (unshare(CLONE_NEWNET) != 0 || fchdir(directory) != 0 || chroot(".") != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot leave the host's network and files");
    return gb_become(uid, gid, err) && gb_filter_allow_only(calls, GB_COUNT(calls), err);
}
