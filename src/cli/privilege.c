#include "cli/privilege.h"

#include "base/error.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/identity.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILE_CAPABILITIES (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER)

static uint32_t capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    return syscall(SYS_capget, &header, sets) == 0 ? sets[0].effective : UINT32_MAX;
}

/* As under `unshare --map-root-user`, whose map is one line that ends in a count of 1. */
static bool is_only_user(void)
{
    GB_AUTO_BUFFER map = {0};
    const char *count = gb_read_file(AT_FDCWD, "/proc/self/uid_map", 65536, &map) && map.length
                            ? strstr(map.data, " 1\n")
                            : NULL;
    return count && strchr(map.data, '\n') == count + 2 && !count[3];
}

bool gb_is_privileged(void)
{
    return geteuid() == 0 && (capabilities() & 1U << CAP_SETUID) && !is_only_user();
}

static id_t sudo_id(const char *name)
{
    const char *text = getenv(name);
    char *end = NULL;
    unsigned long id = text && *text ? strtoul(text, &end, 10) : 0;
    return end && !*end && id < (id_t)-1 ? (id_t)id : 0;
}

bool gb_invoking_user(uid_t *uid, gid_t *gid)
{
    id_t user = sudo_id("SUDO_UID"), group = sudo_id("SUDO_GID");
    *uid = user ? user : GB_NOBODY;
    *gid = user && group ? group : GB_NOBODY;
    return user != 0;
}

bool gb_give_up_root(gb_error *err)
{
    if (!gb_is_privileged())
        return geteuid() != 0 || gb_keep_capabilities(0, err);
    uid_t uid;
    gid_t gid;
    gb_invoking_user(&uid, &gid);
    return gb_become(uid, gid, err) || GB_WRAP(err, "a client does not stay root");
}

bool gb_confine_to_directory(int directory, gb_error *err)
{
    // clang-format off
    static const int calls[] = {
        SCMP_SYS(openat), SCMP_SYS(openat2), SCMP_SYS(readlinkat), SCMP_SYS(getdents64),
        SCMP_SYS(pread64), SCMP_SYS(statx), SCMP_SYS(memfd_create), SCMP_SYS(mkdirat),
        SCMP_SYS(renameat), SCMP_SYS(renameat2), SCMP_SYS(linkat), SCMP_SYS(unlinkat),
        SCMP_SYS(fchmod), SCMP_SYS(fchownat), SCMP_SYS(getegid), SCMP_SYS(dup),
        SCMP_SYS(symlinkat), SCMP_SYS(utimensat),
    };
    // clang-format on
    uid_t uid;
    gid_t gid;
    gb_invoking_user(&uid, &gid);
    uint32_t kept = capabilities() & FILE_CAPABILITIES;
    if (!gb_drop_bounding_set(err))
        return false;
    if (fchdir(directory) != 0 || chroot(".") != 0 || prctl(PR_SET_KEEPCAPS, 1) != 0 ||
        setgroups(0, NULL) != 0 || setresgid(gid, gid, gid) != 0 || setresuid(uid, uid, uid) != 0 ||
        prctl(PR_SET_DUMPABLE, 0) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot confine user %u to the directory", uid);
    return gb_keep_capabilities(kept, err) && gb_filter_allow_only(calls, GB_COUNT(calls), err);
}
