#include "worker/fronts/http/listeners.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/unix.h"

#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#define SOCKET_GROUP "glovebox"

static int listen_unix(const char *path, const struct passwd *owner)
{
    GB_AUTO_FREE char *parent = gb_copy_string(path);
    if (!gb_make_directories(dirname(parent), 0755))
        return -1;
    const char *name;
    GB_AUTO_CLOSE int directory = gb_open_parent(path, &name);
    if (directory < 0)
        return -1;
    if (owner)
        return gb_unix_listen(directory, name, owner->pw_uid, 0, 0600);
    if (geteuid() != 0)
        return gb_unix_listen(directory, name, geteuid(), getegid(), 0600);
    const struct group *group = getgrnam(SOCKET_GROUP);
    return gb_unix_listen(directory, name, 0, group ? group->gr_gid : 0, 0660);
}

static int listen_tcp(const gb_listen_address *address)
{
    const int on = 1;
    bool v6 = address->any.sa_family == AF_INET6;
    GB_AUTO_CLOSE int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        (v6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) != 0) ||
        bind(fd, &address->any, v6 ? sizeof address->v6 : sizeof address->v4) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        return -1;
    return gb_take_fd(&fd);
}

static bool open_listener(const gb_worker_config *config, const char *name, gb_listener *listener,
                          gb_error *err)
{
    bool tls = config->key_file != NULL;
    const struct passwd *owner = config->socket_owner ? getpwnam(config->socket_owner) : NULL;
    if (config->socket_owner && !owner)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "socket_owner is \"%.80s\", and there is no such user",
                       config->socket_owner);
    gb_listen_address address;
    gb_listen_address_parse(name, &address);
    *listener =
        (gb_listener){name, address.path ? listen_unix(address.path, owner) : listen_tcp(&address),
                      .tcp = !address.path, .tls = tls && !address.path};
    if (listener->fd < 0 || !gb_set_nonblocking(listener->fd))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot listen on %s", name);
    if (!address.local && !tls)
        GB_LOG(GB_WARNING, "listener.unencrypted", GB_TEXT("address", name),
               GB_TEXT("message", "tokens cross the network in the clear: set "
                                  "tls.certificate_file and tls.key_file"));
    return true;
}

bool gb_listeners_open(const gb_config *config, gb_listeners **listeners, gb_error *err)
{
    const gb_worker_config *worker = &config->worker;
    GB_AUTO(gb_listeners) *made = gb_alloc(sizeof *made);
    made->items = gb_resize(NULL, worker->listen.count, sizeof *made->items);
    if (worker->key_file && !gb_certificates_load(&made->certificates, worker, err))
        return false;
    for (size_t i = 0; i < worker->listen.count; i++)
        if (!open_listener(worker, worker->listen.items[i], &made->items[made->count++], err))
            return false;
    *listeners = GB_TAKE(made);
    return true;
}

bool gb_listeners_add(gb_listeners *listeners, const gb_config *config, const char *name,
                      const struct gb_dialect *dialect, gb_error *err)
{
    listeners->items = gb_resize(listeners->items, listeners->count + 1, sizeof(gb_listener));
    gb_listener *added = &listeners->items[listeners->count];
    if (!open_listener(&config->worker, name, added, err))
        return false;
    added->dialect = dialect;
    listeners->count++;
    return true;
}

void gb_listeners_free(gb_listeners *listeners)
{
    if (!listeners)
        return;
    for (size_t i = 0; i < listeners->count; i++)
        gb_close(&listeners->items[i].fd);
    free(listeners->items);
    gb_certificates_release(&listeners->certificates);
    free(listeners);
}
