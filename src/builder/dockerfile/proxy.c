#include "builder/dockerfile/proxy.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "builder/confine.h"
#include "builder/dockerfile/step.h"
#include "egress/control.h"
#include "egress/reason.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define OWN_NETWORK "/proc/thread-self/ns/net"
#define REFUSED_MAX 8

static int listen_on_loopback(void)
{
    struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(GB_BUILD_PROXY_PORT),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    GB_AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool listening = fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &up) == 0 &&
                     bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                     listen(fd, SOMAXCONN) == 0;
    return listening ? gb_take_fd(&fd) : -1;
}

static bool make_network(gb_build_proxy *proxy)
{
    GB_AUTO_CLOSE int host = open(OWN_NETWORK, O_RDONLY | O_CLOEXEC);
    if (host < 0 || unshare(CLONE_NEWNET) != 0)
        return false;
    proxy->network = open(OWN_NETWORK, O_RDONLY | O_CLOEXEC);
    proxy->listeners[0] = listen_on_loopback();
    return setns(host, CLONE_NEWNET) == 0 && proxy->network >= 0 && proxy->listeners[0] >= 0;
}

static bool start_process(gb_build_proxy *proxy, const gb_destination_list *allowed,
                          const gb_strings *upstream, gb_error *err)
{
    int pair[2];
    GB_AUTO_CLOSE int lists = gb_proxy_lists_save(&(gb_egress_policy){.destinations = *allowed});
    if (lists < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start the proxy");
    proxy->control = pair[0];
    GB_AUTO_CLOSE int theirs = pair[1];
    GB_AUTO_STRINGS argv = {0};
    gb_strings_adopt(&argv, gb_sibling_program("glovebox-proxy"));
    gb_strings_adopt(&argv, gb_format("%u", GB_BUILD_PROXY_ID));
    for (size_t i = 0; i < upstream->count; i++)
        gb_strings_add(&argv, upstream->items[i]);
    const int fds[] = {-1, -1, STDERR_FILENO, theirs, lists};
    gb_spawn spawn = {
        .argv = gb_strings_vector(&argv),
        .fds = fds,
        .fd_count = GB_COUNT(fds),
        .namespaces = CLONE_NEWPID | CLONE_NEWIPC,
        .new_session = true,
    };
    return gb_child_start(&spawn, &proxy->process, err);
}

bool gb_build_proxy_start(gb_build_proxy *proxy, const gb_destination_list *allowed,
                          const gb_strings *upstream, int tools, gb_error *err)
{
    if (!make_network(proxy) ||
        (proxy->listeners[1] = gb_unix_listen(tools, GB_BUILD_PROXY_SOCKET, GB_CONFINED_FIRST_ID,
                                              GB_CONFINED_FIRST_ID, 0600)) < 0 ||
        !gb_set_nonblocking(proxy->listeners[1]))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make the build's network");
    return start_process(proxy, allowed, upstream, err);
}

void gb_build_proxy_stop(gb_build_proxy *proxy)
{
    gb_child_kill(&proxy->process, GB_NEVER);
    gb_close(&proxy->control);
    gb_close(&proxy->listeners[0]);
    gb_close(&proxy->listeners[1]);
    gb_close(&proxy->network);
    gb_strings_release(&proxy->refused);
    gb_strings_release(&proxy->unlisted);
}

static bool takes_orders(const gb_build_proxy *proxy)
{
    return gb_wait_fd(proxy->control, POLLOUT, gb_now_ms());
}

void gb_build_proxy_watch(const gb_build_proxy *proxy, gb_watches *watches)
{
    bool accepting = takes_orders(proxy);
    gb_watch(watches, proxy->control, POLLIN | (accepting ? 0 : POLLOUT));
    for (size_t i = 0; accepting && i < GB_COUNT(proxy->listeners); i++)
        gb_watch(watches, proxy->listeners[i], POLLIN);
}

static void note_refusal(gb_build_proxy *proxy, const gb_egress_decision *decision)
{
    GB_AUTO_FREE char *refusal =
        gb_format("%s:%u (%s)", decision->host, decision->port, decision->reason);
    gb_reason reason = gb_reason_from_name(decision->reason);
    if (!proxy->refused.count)
        proxy->first_refusal_ms = decision->at_ms;
    if (proxy->refused.count == REFUSED_MAX || gb_strings_contain(&proxy->refused, refusal))
        return;
    gb_strings_add(&proxy->refused, refusal);
    if (reason != GB_REASON_NOT_ALLOWLISTED && reason != GB_REASON_PORT_NOT_ALLOWLISTED)
        return;
    GB_AUTO_FREE char *flag = decision->port == 80 || decision->port == 443
                                  ? gb_format("--allow %s", decision->host)
                                  : gb_format("--allow %s:%u", decision->host, decision->port);
    if (!gb_strings_contain(&proxy->unlisted, flag))
        gb_strings_add(&proxy->unlisted, flag);
}

bool gb_build_proxy_serve(gb_build_proxy *proxy, gb_error *err)
{
    static const gb_proxy_order order = {GB_PROXY_CONNECTION, 1, GB_GRANT_NETWORK};
    gb_proxy_report report;
    ssize_t size;
    while ((size = gb_receive_message(proxy->control, &report, sizeof report, NULL)) > 0 &&
           gb_proxy_report_is_valid(&report, (size_t)size))
        if (report.kind == GB_PROXY_DECISION && !report.decision.allowed)
            note_refusal(proxy, &report.decision);
    bool lives = size < 0 && errno == EAGAIN;
    for (size_t i = 0; lives && i < GB_COUNT(proxy->listeners) && takes_orders(proxy); i++) {
        GB_AUTO_CLOSE int client = accept4(proxy->listeners[i], NULL, NULL, SOCK_CLOEXEC);
        lives = client < 0 || gb_send_message(proxy->control, &order, sizeof order, client, 0);
    }
    return lives || GB_FAIL(err, GB_INTERNAL, "the proxy has failed");
}

char *gb_build_proxy_refusals(const gb_build_proxy *proxy)
{
    gb_buffer text = {0};
    for (size_t i = 0; i < proxy->refused.count; i++)
        gb_buffer_printf(&text, "%s%s", i ? ", " : "the proxy refused ", proxy->refused.items[i]);
    for (size_t i = 0; i < proxy->unlisted.count; i++)
        gb_buffer_printf(&text, "%s%s", i ? " " : ": if the build should get there, add ",
                         proxy->unlisted.items[i]);
    return text.length ? gb_buffer_take(&text) : NULL;
}
