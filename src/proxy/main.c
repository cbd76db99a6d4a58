/* glovebox-proxy: one sandbox's way out. The executor starts it; see egress/control.h. */
#include "base/error.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "egress/control.h"
#include "proxy/jail.h"
#include "proxy/orders.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Sockets, and what the system's resolver needs to read its files. */
// clang-format off
static const int calls[] = {
    SCMP_SYS(socket), SCMP_SYS(connect), SCMP_SYS(setsockopt), SCMP_SYS(getsockopt),
    SCMP_SYS(getsockname), SCMP_SYS(sendmmsg), SCMP_SYS(bind), SCMP_SYS(ioctl), SCMP_SYS(uname),
    SCMP_SYS(openat), SCMP_SYS(pread64), SCMP_SYS(epoll_create1), SCMP_SYS(epoll_ctl),
    SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait), SCMP_SYS(timerfd_create),
    SCMP_SYS(timerfd_settime), SCMP_SYS(getuid), SCMP_SYS(geteuid), SCMP_SYS(getgid),
    SCMP_SYS(getegid),
};
// clang-format on

static bool read_uid(int argc, char **argv, uid_t *uid, gb_error *err)
{
    char *end = NULL;
    unsigned long long number =
        argc == 2 || argc == 4 || argc == 5 ? strtoull(argv[1], &end, 10) : 0;
    if (number == 0 || number >= UINT32_MAX || *end)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "usage: glovebox-proxy UID. The executor starts this program itself");
    *uid = (uid_t)number;
    return true;
}

/* The password is read here, so that it never passes through the executor or a keeper. */
static bool read_upstream(int argc, char **argv, gb_upstream *upstream, gb_error *err)
{
    if (argc == 2)
        return true;
    upstream->send = strcmp(argv[3], "name") == 0 ? GB_SEND_NAME : GB_SEND_ADDRESS;
    GB_AUTO_BUFFER text = {0};
    if (argc == 5 && !gb_read_file(AT_FDCWD, argv[4], 2 * GB_UPSTREAM_CREDENTIAL_MAX, &text))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s", argv[4]);
    return gb_upstream_read_url(argv[2], upstream, err) &&
           (argc < 5 || gb_upstream_read_credential(text.data, upstream, err));
}

static bool confine(uid_t uid, gb_error *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare the process");
    return gb_proxy_enter_jail(err) && gb_become(uid, uid, err) &&
           gb_filter_allow_only(calls, GB_COUNT(calls), err);
}

int main(int argc, char **argv)
{
    static gb_proxy_lists lists;
    static gb_upstream upstream;
    gb_egress_policy policy;
    gb_error err = {.message = "the executor gave no lists"};
    uid_t uid;
    bool ok = read_uid(argc, argv, &uid, &err) && read_upstream(argc, argv, &upstream, &err) &&
              gb_proxy_lists_load(GB_PROXY_LISTS_FD, &lists, &policy) &&
              close(GB_PROXY_LISTS_FD) == 0 && confine(uid, &err) &&
              gb_proxy_follow_orders(GB_PROXY_CONTROL_FD, &policy, &upstream, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    /* Lookups may still be running, and exit handlers would pull libc from under them. */
    _exit(!ok);
}
