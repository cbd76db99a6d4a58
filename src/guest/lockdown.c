#include "guest/lockdown.h"

#include "base/error.h"
#include "base/memory.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "guest/membership.h"

#include <glovebox/workspace.h>

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <sys/prctl.h>
#include <sys/statfs.h>

/* To start commands as the user, to find and kill them, and to hand over pipes and sockets. A
 * command loses all of these when it takes the user's ids. */
#define CAPABILITIES (1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_KILL | 1U << CAP_CHOWN)

// clang-format off
static const int signalling_calls[] = {
    SCMP_SYS(kill), SCMP_SYS(tkill), SCMP_SYS(tgkill), SCMP_SYS(rt_sigqueueinfo),
    SCMP_SYS(rt_tgsigqueueinfo),
};
// clang-format on

/* gVisor's mounts say that they are 9P. */
static bool lacks_attributes(void)
{
    struct statfs workspace;
    return statfs(GB_WORKSPACE_ROOT, &workspace) == 0 && workspace.f_type == V9FS_MAGIC;
}

static int add_own_rules(scmp_filter_ctx filter)
{
    int status = gb_membership_add_rules(filter);
    return status == 0 && lacks_attributes() ? gb_filter_add_no_attributes(filter) : status;
}

static int add_plain_rules(scmp_filter_ctx filter)
{
    int status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(chroot), 0);
    return status ? status : add_own_rules(filter);
}

/* Linux drops a signal that is sent to process 1 from inside, and gVisor would deliver it. */
static int add_root_rules(scmp_filter_ctx filter)
{
    int status = add_own_rules(filter);
    for (size_t i = 0; i < GB_COUNT(signalling_calls) && status == 0; i++)
        status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), signalling_calls[i], 1,
                                  SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, 1));
    return status;
}

/* A command of root's gets the bounding set. With this capability it could lift RLIMIT_NPROC. */
static bool lock_down_for_root(gb_error *err)
{
    return (prctl(PR_CAPBSET_DROP, CAP_SYS_RESOURCE) == 0 ||
            GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot give up privileges")) &&
           gb_filter_sandbox(add_root_rules, err);
}

bool gb_guest_lock_down(bool root, gb_error *err)
{
    if (setgroups(0, NULL) != 0 || prctl(PR_SET_DUMPABLE, 0) != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot give up privileges");
    if (root)
        return lock_down_for_root(err);
    /* It speeds up finding processes, but is not given where the kernel is the host's. */
    uint32_t optional = prctl(PR_CAPBSET_READ, CAP_SYS_RESOURCE) == 1 ? 1U << CAP_SYS_RESOURCE : 0;
    return gb_drop_bounding_set(err) && gb_keep_capabilities(CAPABILITIES | optional, err) &&
           gb_filter_sandbox(add_plain_rules, err);
}
