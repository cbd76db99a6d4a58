#include "confine/identity.h"

#include "base/error.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

bool gb_drop_bounding_set(gb_error *err)
{
    int present;
    for (int capability = 0; (present = prctl(PR_CAPBSET_READ, capability)) >= 0; capability++)
        if (present && prctl(PR_CAPBSET_DROP, capability) != 0)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot drop capability %d", capability);
    return true;
}

bool gb_keep_capabilities(uint64_t mask, gb_error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {
        {.effective = (uint32_t)mask, .permitted = (uint32_t)mask},
        {.effective = (uint32_t)(mask >> 32), .permitted = (uint32_t)(mask >> 32)},
    };
    return syscall(SYS_capset, &header, sets) == 0 ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot drop capabilities");
}

bool gb_become(uid_t uid, gid_t gid, gb_error *err)
{
    bool already = uid != 0 && uid == geteuid();
    if (!already && !gb_drop_bounding_set(err))
        return false;
    if ((!already && setgroups(0, NULL) != 0) || setresgid(gid, gid, gid) != 0 ||
        setresuid(uid, uid, uid) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_DUMPABLE, 0) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot become user %u", uid);
    return gb_keep_capabilities(0, err);
}
