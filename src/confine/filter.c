#include "confine/filter.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <sched.h>

#define REFUSE SCMP_ACT_ERRNO(EPERM)
#define NAMESPACES                                                                                 \
    (CLONE_NEWNS | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)

// clang-format off
static const int ordinary_calls[] = {
    SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(readv), SCMP_SYS(writev), SCMP_SYS(close),
    SCMP_SYS(fcntl), SCMP_SYS(fstat), SCMP_SYS(newfstatat), SCMP_SYS(lseek),
    SCMP_SYS(sendto), SCMP_SYS(recvfrom), SCMP_SYS(sendmsg), SCMP_SYS(recvmsg), SCMP_SYS(shutdown),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(eventfd2),
    SCMP_SYS(brk), SCMP_SYS(mmap), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(mprotect),
    SCMP_SYS(madvise),
    SCMP_SYS(futex), SCMP_SYS(set_robust_list), SCMP_SYS(rseq), SCMP_SYS(sched_yield),
    SCMP_SYS(sched_getaffinity), SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getrandom),
    SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(clock_nanosleep),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sigaltstack), SCMP_SYS(restart_syscall), SCMP_SYS(exit), SCMP_SYS(exit_group),
};

/* Parts of a kernel that ordinary programs do without, and that attacks on it favour. */
static const int risky_calls[] = {
    SCMP_SYS(mount), SCMP_SYS(umount2), SCMP_SYS(pivot_root),
    SCMP_SYS(fsopen), SCMP_SYS(fsmount), SCMP_SYS(fspick), SCMP_SYS(move_mount),
    SCMP_SYS(open_tree), SCMP_SYS(mount_setattr), SCMP_SYS(open_by_handle_at),
    SCMP_SYS(init_module), SCMP_SYS(finit_module), SCMP_SYS(delete_module),
    SCMP_SYS(kexec_load), SCMP_SYS(kexec_file_load), SCMP_SYS(reboot),
    SCMP_SYS(swapon), SCMP_SYS(swapoff), SCMP_SYS(acct), SCMP_SYS(quotactl),
    SCMP_SYS(bpf), SCMP_SYS(perf_event_open), SCMP_SYS(userfaultfd), SCMP_SYS(fanotify_init),
    SCMP_SYS(io_uring_setup), SCMP_SYS(io_uring_enter), SCMP_SYS(io_uring_register),
    SCMP_SYS(add_key), SCMP_SYS(request_key), SCMP_SYS(keyctl),
    SCMP_SYS(settimeofday), SCMP_SYS(clock_settime), SCMP_SYS(iopl), SCMP_SYS(ioperm),
};

static const int attribute_calls[] = {
    SCMP_SYS(getxattr), SCMP_SYS(lgetxattr), SCMP_SYS(fgetxattr),
    SCMP_SYS(setxattr), SCMP_SYS(lsetxattr), SCMP_SYS(fsetxattr),
    SCMP_SYS(listxattr), SCMP_SYS(llistxattr), SCMP_SYS(flistxattr),
    SCMP_SYS(removexattr), SCMP_SYS(lremovexattr), SCMP_SYS(fremovexattr),
};
// clang-format on

/* These follow libseccomp in returning 0 or a negated errno. */
static int add_rules(scmp_filter_ctx filter, uint32_t action, const int *calls, size_t count)
{
    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        status = seccomp_rule_add(filter, action, calls[i], 0);
    return status;
}

static int add_clone_rule(scmp_filter_ctx filter, uint32_t action, uint64_t mask, uint64_t flags)
{
    return seccomp_rule_add(filter, action, SCMP_SYS(clone), 1,
                            SCMP_A0(SCMP_CMP_MASKED_EQ, mask, flags));
}

static bool load(scmp_filter_ctx filter, int status, gb_error *err)
{
    /* A filter cannot see clone3's flags. ENOSYS makes libc fall back to clone. */
    if (status == 0)
        status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    /* As a tree, because gVisor runs the filter for every call number at each fork. */
    if (status == 0)
        status = seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);
    if (status == 0)
        status = seccomp_load(filter);
    seccomp_release(filter);
    errno = -status;
    return status == 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot install the system call filter");
}

bool gb_filter_allow_only(const int *calls, size_t count, gb_error *err)
{
    scmp_filter_ctx filter = seccomp_init(REFUSE);
    int status = add_rules(filter, SCMP_ACT_ALLOW, ordinary_calls, GB_COUNT(ordinary_calls));
    if (status == 0)
        status = add_rules(filter, SCMP_ACT_ALLOW, calls, count);
    if (status == 0)
        status = add_clone_rule(filter, SCMP_ACT_ALLOW, CLONE_THREAD | NAMESPACES, CLONE_THREAD);
    return load(filter, status, err);
}

bool gb_filter_refuse(const int *calls, size_t count, gb_error *err)
{
    return gb_filter_refuse_and(calls, count, NULL, err);
}

bool gb_filter_refuse_and(const int *calls, size_t count, int (*add_more)(scmp_filter_ctx filter),
                          gb_error *err)
{
    static const int namespace_calls[] = {SCMP_SYS(unshare), SCMP_SYS(setns)};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int status = add_rules(filter, REFUSE, namespace_calls, GB_COUNT(namespace_calls));
    if (status == 0)
        status = add_rules(filter, REFUSE, calls, count);
    if (status == 0 && add_more)
        status = add_more(filter);
    for (uint64_t flag = 1; flag <= NAMESPACES && status == 0; flag <<= 1)
        if (flag & NAMESPACES)
            status = add_clone_rule(filter, REFUSE, flag, flag);
    return load(filter, status, err);
}

bool gb_filter_sandbox(int (*add_more)(scmp_filter_ctx filter), gb_error *err)
{
    return gb_filter_refuse_and(risky_calls, GB_COUNT(risky_calls), add_more, err);
}

int gb_filter_add_no_attributes(scmp_filter_ctx filter)
{
    return add_rules(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), attribute_calls,
                     GB_COUNT(attribute_calls));
}
