#include "guest/services.h"

#include "base/fd.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

static const int on = 1;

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

static bool open_proxy(gb_services *services, bool is_command)
{
    int fd = is_command ? listen_on_loopback(GB_USUAL_PROXY_PORT) : -1;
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

static bool give_proxy(gb_services *services, gb_services *of_run, const gb_spawn_head *head)
{
    if (!head->is_command || (!head->shares_proxy && !of_run->proxy_port))
        return open_proxy(services, head->is_command);
    if (!of_run->proxy_port && !open_proxy(of_run, true))
        return false;
    services->proxy_port = of_run->proxy_port;
    services->borrows_proxy = !head->shares_proxy;
    return true;
}

bool gb_services_open(gb_services *services, gb_services *of_run, const gb_launch *launch)
{
    return (!launch->head.has_proxy || give_proxy(services, of_run, &launch->head)) &&
           (!*launch->bridge_socket ||
            open_bridge(services, launch->bridge_socket, launch->account.user));
}

void gb_services_close(gb_services *services)
{
    for (size_t i = 0; i < GB_KEEPER_SERVICES; i++)
        gb_close(&services->listeners[i]);
    services->proxy_port = 0;
    services->borrows_proxy = false;
    gb_detours_close(&services->detours);
    if (services->bridge_socket)
        unlink(services->bridge_socket);
    free(GB_TAKE(services->bridge_socket));
}

/* A detour may yet become a stream, so it holds a place. */
static bool has_room(const gb_relay *relay)
{
    return relay->opened_by_guest + gb_detours_count() < GB_STREAMS_MAX;
}

void gb_services_watch(gb_services *services, const gb_relay *relay, gb_watches *watches)
{
    /* When the relay is full, further connections wait in the listener's queue. */
    int events = has_room(relay) ? POLLIN : 0;
    for (size_t i = 0; i < GB_KEEPER_SERVICES; i++)
        services->slots[i] = gb_watch(watches, services->listeners[i], events);
    gb_detours_watch(&services->detours, watches);
}

static uint32_t new_stream_id(const gb_relay *relay)
{
    static uint32_t last;
    do
        last = ((last + 1) & GB_STREAM_ID_MAX) | GB_GUEST_ID_BIT;
    while (gb_relay_has(relay, last));
    return last;
}

typedef struct route {
    gb_relay *relay;
    gb_stream_request request;
} route;

static void open_stream(void *context, int fd)
{
    const route *to = context;
    uint32_t id = new_stream_id(to->relay);
    gb_link_put(to->relay->channel, GB_CHANNEL_OPEN, id, &to->request, sizeof to->request);
    gb_relay_add(to->relay, id, fd, GB_STREAM_SOCKET, to->request.argument);
}

/* The next connection that waits and has a place, or -1. */
static int accept_next(const gb_services *services, size_t service, const gb_relay *relay,
                       const gb_watches *watches)
{
    return gb_watched(watches, services->slots[service]) && has_room(relay)
               ? accept4(services->listeners[service], NULL, NULL, SOCKET_FLAGS)
               : -1;
}

void gb_services_serve(gb_services *services, uint32_t job, gb_relay *relay,
                       const gb_watches *watches)
{
    route proxy = {relay, {GB_SERVICE_PROXY, job}}, bridge = {relay, {GB_SERVICE_BRIDGE, job}};
    gb_detour_exit to_proxy = {open_stream, &proxy};
    gb_detours_serve(&services->detours, watches, &to_proxy);
    for (int fd; (fd = accept_next(services, GB_SERVICE_PROXY, relay, watches)) >= 0;) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        gb_detours_add(&services->detours, fd, &to_proxy);
    }
    for (int fd; (fd = accept_next(services, GB_SERVICE_BRIDGE, relay, watches)) >= 0;)
        open_stream(&bridge, fd);
}
