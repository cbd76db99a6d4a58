#include "tls/tcp.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define CHECK_MS 1000
#define PROBE_SECONDS 3
#define PROBES_MAX 10 /* more than fit in the silence */

static bool split(const char *address, char **host, const char **port, gb_error *err)
{
    const char *colon = strrchr(address, ':');
    size_t length = colon ? (size_t)(colon - address) : 0;
    bool bracketed = length > 2 && address[0] == '[' && address[length - 1] == ']';
    long number = colon ? strtol(colon + 1, NULL, 10) : 0;
    if (!length || (!bracketed && strcspn(address, ":[]") < length) || number < 1 ||
        number > UINT16_MAX || colon[1 + strspn(colon + 1, "0123456789")])
        return GB_FAIL(err, GB_CONFIGURATION, "\"%.300s\" is not HOST:PORT or [IPV6]:PORT",
                       address);
    *host = bracketed ? gb_copy_bytes(address + 1, length - 2) : gb_copy_bytes(address, length);
    *port = colon + 1;
    return true;
}

bool gb_tcp_check_address(const char *address, gb_error *err)
{
    GB_AUTO_FREE char *host = NULL;
    const char *port;
    return split(address, &host, &port, err);
}

static bool look_up(const char *address, gb_status failure, struct addrinfo **found, gb_error *err)
{
    GB_AUTO_FREE char *host = NULL;
    const char *port;
    if (!split(address, &host, &port, err))
        return false;
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(host, port, &hints, found);
    return status == 0 ||
           GB_FAIL(err, failure, "cannot look up %s: %s", host, gai_strerror(status));
}

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

/* An accepted socket inherits these options from its listener. */
static int new_socket(const struct addrinfo *place)
{
    GB_AUTO_CLOSE int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ready = fd >= 0 && set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
                 set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
                 set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_SECONDS) &&
                 set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS) &&
                 set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, PROBES_MAX);
    return ready ? gb_take_fd(&fd) : -1;
}

static int connect_to(const struct addrinfo *place, int64_t deadline)
{
    const struct linger reset = {.l_onoff = 1};
    GB_AUTO_CLOSE int fd = new_socket(place);
    int failure = 0;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) != 0 ||
        (connect(fd, place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS) ||
        !gb_wait_fd(fd, POLLOUT, deadline) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure}) != 0)
        return -1;
    errno = failure;
    return failure ? -1 : gb_take_fd(&fd);
}

bool gb_tcp_connect(const char *address, int64_t deadline, int *fd, gb_error *err)
{
    struct addrinfo *found;
    if (!look_up(address, GB_EXECUTION_UNAVAILABLE, &found, err))
        return false;
    *fd = -1;
    for (const struct addrinfo *place = found; place && *fd < 0; place = place->ai_next) {
        /* An address that is silent leaves time for the next. */
        int64_t share = place->ai_next ? (gb_now_ms() + deadline) / 2 : deadline;
        if ((*fd = connect_to(place, share)) < 0)
            gb_error_set_errno(err, GB_EXECUTION_UNAVAILABLE, "cannot connect");
    }
    freeaddrinfo(found);
    return *fd >= 0;
}

bool gb_tcp_listen(const char *address, int *fd, gb_error *err)
{
    struct addrinfo *place;
    if (!look_up(address, GB_CONFIGURATION, &place, err))
        return false;
    GB_AUTO_CLOSE int made = new_socket(place);
    bool listening =
        (made >= 0 && set_option(made, SOL_SOCKET, SO_REUSEADDR, 1) &&
         bind(made, place->ai_addr, place->ai_addrlen) == 0 && listen(made, SOMAXCONN) == 0) ||
        GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot listen on %s", address);
    freeaddrinfo(place);
    if (listening)
        *fd = gb_take_fd(&made);
    return listening;
}

gb_tcp_pulse gb_tcp_pulse_of(int fd)
{
    int64_t now = gb_now_ms();
    return (gb_tcp_pulse){.fd = fd, .heard_at = now, .next_check = now + CHECK_MS};
}

bool gb_tcp_alive(gb_tcp_pulse *pulse)
{
    int64_t now = gb_now_ms();
    if (now < pulse->next_check)
        return true;
    pulse->next_check = now + CHECK_MS;
    struct tcp_info info = {0};
    if (getsockopt(pulse->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0)
        return false;
    if (info.tcpi_segs_in != pulse->segments)
        pulse->heard_at = now;
    pulse->segments = info.tcpi_segs_in;
    return now - pulse->heard_at < GB_TCP_SILENCE_MS;
}
