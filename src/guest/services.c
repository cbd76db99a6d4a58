#include "guest/services.h"

#include "base/fd.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* The same port each time, for background processes and tools that remember it. */
#define USUAL_PROXY_PORT 13128
#define WIDE_STREAMS 4 /* few, since their buffers count against the memory limit */
#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

static const int on = 1;

gb_services gb_services_over(gb_link *channel)
{
    return (gb_services){.listeners = {-1, -1},
                         .relay = {.channel = channel, .wide_places = WIDE_STREAMS}};
}

static int listen_on_loopback(uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    GB_AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0);
    bool listening = setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                     bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                     listen(fd, SOMAXCONN) == 0;
    return listening ? gb_take_fd(&fd) : -1;
}

static bool open_proxy(gb_services *services)
{
    int fd = listen_on_loopback(USUAL_PROXY_PORT);
    if (fd < 0)
        fd = listen_on_loopback(0);
    services->listeners[GB_SERVICE_PROXY] = fd;
    struct sockaddr_in address = {0};
    if (fd < 0 || getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)
        return false;
    services->proxy_port = ntohs(address.sin_port);
    return true;
}

static bool open_bridge(gb_services *services, const char *path, uid_t user)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    GB_SET_STRING(address.sun_path, path);
    int fd = services->listeners[GB_SERVICE_BRIDGE] =
        socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0)
        return false;
    services->bridge_socket = gb_copy_string(path);
    return chmod(path, 0600) == 0 && lchown(path, user, user) == 0 && listen(fd, SOMAXCONN) == 0;
}

bool gb_services_open(gb_services *services, gb_launch *launch)
{
    return (!launch->start.has_proxy || open_proxy(services)) &&
           (!*launch->bridge_socket || open_bridge(services, launch->bridge_socket, launch->user));
}

void gb_services_close(gb_services *services)
{
    for (size_t i = 0; i < GB_SERVICE_COUNT; i++)
        gb_close(&services->listeners[i]);
    services->proxy_port = 0;
    if (services->bridge_socket)
        unlink(services->bridge_socket);
    free(GB_TAKE(services->bridge_socket));
    gb_relay_clear(&services->relay);
}

size_t gb_services_watch(const gb_services *services, struct pollfd *watches)
{
    /* When the relay is full, further connections wait in the listener's queue. */
    bool has_room = services->relay.count < GB_STREAMS_MAX;
    for (size_t i = 0; i < GB_SERVICE_COUNT; i++)
        watches[i] =
            (struct pollfd){.fd = has_room ? services->listeners[i] : -1, .events = POLLIN};
    return GB_SERVICE_COUNT + gb_relay_watch(&services->relay, watches + GB_SERVICE_COUNT);
}

static void accept_waiting(gb_services *services, gb_service service)
{
    while (services->relay.count < GB_STREAMS_MAX) {
        int fd = accept4(services->listeners[service], NULL, NULL, SOCKET_FLAGS);
        if (fd < 0)
            return;
        if (service == GB_SERVICE_PROXY)
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        services->last_id = (services->last_id + 1) & GB_STREAM_ID_MAX;
        gb_link_put_number(services->relay.channel, GB_CHANNEL_OPEN, services->last_id, service);
        gb_relay_add(&services->relay, services->last_id, fd);
    }
}

void gb_services_serve(gb_services *services, const struct pollfd *watches)
{
    gb_relay_serve(&services->relay, watches + GB_SERVICE_COUNT);
    for (gb_service service = 0; service < GB_SERVICE_COUNT; service++)
        if (watches[service].revents)
            accept_waiting(services, service);
}
