#include "cli/endpoint.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/unix.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define AUTHORITIES_BYTES_MAX (16 << 20)
#define CONNECT_SECONDS 10L
#define IDLE_SECONDS 5L /* far below the time after which a server drops an idle connection */

static bool is_visible_ascii(const char *text)
{
    for (; *text; text++)
        if (*text <= ' ' || *text > '~')
            return false;
    return true;
}

/* The reply is an errno. A path that is too long for sun_path goes through its directory. */
static bool connect_socket(void *context, void *message, int *fd, gb_error *err)
{
    (void)err;
    const char *path = context, *name;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (GB_SET_STRING(address.sun_path, path)) {
        *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (*fd >= 0 && connect(*fd, (struct sockaddr *)&address, sizeof address) != 0)
            gb_close(fd);
    } else {
        GB_AUTO_CLOSE int directory = gb_open_parent(path, &name);
        *fd = directory < 0 ? -1 : gb_unix_connect(directory, name);
    }
    *(int *)message = *fd < 0 ? errno : 0;
    return true;
}

static bool parse_socket(gb_endpoint *endpoint, gb_error *err)
{
    endpoint->base = gb_copy_string("http://localhost");
    const gb_broker_job job = {connect_socket, endpoint->url + strlen("unix:"),
                               .message_size = sizeof(int)};
    return gb_broker_start(&job, &endpoint->broker, err);
}

bool gb_endpoint_parse(const char *url, const char *token, const char *ca_file,
                       gb_endpoint *endpoint, gb_error *err)
{
    *endpoint = (gb_endpoint){
        .url = gb_copy_string(url),
        .token = token ? gb_copy_string(token) : NULL,
        .connection = -1,
    };
    if (token && !is_visible_ascii(token))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "GLOVEBOX_TOKEN holds a space, a line break or another character that no "
                       "token has: copy it again");
    if (ca_file && !gb_read_file(AT_FDCWD, ca_file, AUTHORITIES_BYTES_MAX, &endpoint->authorities))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read GLOVEBOX_CA_FILE, %s", ca_file);
    if (ca_file && !endpoint->authorities.length)
        return GB_FAIL(err, GB_CONFIGURATION, "GLOVEBOX_CA_FILE, %s, is empty", ca_file);
    if (gb_starts_with(url, "unix:") && strcmp(url, "unix:") != 0)
        return parse_socket(endpoint, err);

    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/')
        length--;
    endpoint->base = gb_copy_bytes(url, length);
    /* The value is not shown, since it may hold a password. */
    if (!(gb_starts_with(endpoint->base, "http://") ||
          gb_starts_with(endpoint->base, "https://")) ||
        strpbrk(url, "?#@") || !is_visible_ascii(url))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "GLOVEBOX_URL must be http://HOST:PORT, https://HOST:PORT or unix:PATH");
    return true;
}

void gb_endpoint_copy(const gb_endpoint *original, gb_endpoint *copy)
{
    *copy = (gb_endpoint){
        .url = gb_copy_string(original->url),
        .token = original->token ? gb_copy_string(original->token) : NULL,
        .base = gb_copy_string(original->base),
        .broker = original->broker,
        .is_copy = true,
        .connection = -1,
    };
    if (original->authorities.length)
        gb_buffer_append(&copy->authorities, original->authorities.data,
                         original->authorities.length);
}

void gb_endpoint_release(gb_endpoint *endpoint)
{
    if (!endpoint->is_copy)
        gb_broker_free(endpoint->broker);
    gb_close(&endpoint->connection);
    free(endpoint->url);
    free(endpoint->token);
    gb_buffer_release(&endpoint->authorities);
    free(endpoint->base);
}

/* libcurl 7.88 connects a socket even if it is told that the socket is connected. So it gets a
 * stand-in, whose address is the stand-in's own, and the real connection then takes its number. */
static int open_stand_in(struct curl_sockaddr *address)
{
    const struct sockaddr any_name = {.sa_family = AF_UNIX};
    GB_AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    address->addrlen = sizeof address->addr;
    if (fd < 0 || bind(fd, &any_name, sizeof any_name.sa_family) != 0 ||
        getsockname(fd, &address->addr, &address->addrlen) != 0)
        return CURL_SOCKET_BAD;
    return gb_take_fd(&fd);
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    gb_endpoint *endpoint = context;
    if (!endpoint->broker)
        return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    gb_close(&endpoint->connection);
    if (!gb_broker_call(endpoint->broker, &endpoint->connect_error, &endpoint->connection,
                        &(gb_error){0}))
        endpoint->connect_error = EPIPE;
    endpoint->stand_in = endpoint->connection < 0 ? CURL_SOCKET_BAD : open_stand_in(address);
    return endpoint->stand_in;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libcurl's. */
static int replace_stand_in(void *context, char *peer, char *local, int peer_port, int local_port)
{
    (void)peer, (void)local, (void)peer_port, (void)local_port;
    gb_endpoint *endpoint = context;
    GB_AUTO_CLOSE int connection = gb_take_fd(&endpoint->connection);
    bool ready = connection < 0 || (gb_set_nonblocking(connection) &&
                                    dup3(connection, endpoint->stand_in, O_CLOEXEC) >= 0);
    return ready ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

bool gb_endpoint_apply(gb_endpoint *endpoint, const char *target, CURL *handle)
{
    static const struct {
        CURLoption option;
        long value;
    } numbers[] = {
        {CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1},
        {CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS},
        {CURLOPT_MAXAGE_CONN, IDLE_SECONDS},
        {CURLOPT_TCP_KEEPALIVE, 1},
        {CURLOPT_PATH_AS_IS, 1},
        {CURLOPT_NOSIGNAL, 1},
    };
    for (size_t i = 0; i < GB_COUNT(numbers); i++)
        if (curl_easy_setopt(handle, numbers[i].option, numbers[i].value))
            return false;
    struct curl_blob authorities = {endpoint->authorities.data, endpoint->authorities.length,
                                    CURL_BLOB_NOCOPY};
    if (authorities.len && (curl_easy_setopt(handle, CURLOPT_CAINFO_BLOB, &authorities) ||
                            curl_easy_setopt(handle, CURLOPT_CAINFO, NULL) ||
                            curl_easy_setopt(handle, CURLOPT_CAPATH, NULL)))
        return false;
    /* libcurl never opens this path. Having one keeps it from looking up the host. */
    if (endpoint->broker && (curl_easy_setopt(handle, CURLOPT_UNIX_SOCKET_PATH, "/") ||
                             curl_easy_setopt(handle, CURLOPT_PREREQDATA, endpoint) ||
                             curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, replace_stand_in)))
        return false;
    if (endpoint->token && (curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) ||
                            curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, endpoint->token)))
        return false;
    GB_AUTO_FREE char *url = gb_format("%s%s", endpoint->base, target);
    return !curl_easy_setopt(handle, CURLOPT_URL, url) &&
           !curl_easy_setopt(handle, CURLOPT_PROXY, "") &&
           !curl_easy_setopt(handle, CURLOPT_OPENSOCKETDATA, endpoint) &&
           !curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, open_socket) &&
           !curl_easy_setopt(handle, CURLOPT_USERAGENT, "glovebox/" GB_VERSION);
}

bool gb_endpoint_fail(const gb_endpoint *endpoint, CURL *handle, CURLcode code, const char *detail,
                      gb_error *err)
{
    long cause = 0, sent = 0;
    curl_easy_getinfo(handle, CURLINFO_OS_ERRNO, &cause);
    curl_easy_getinfo(handle, CURLINFO_REQUEST_SIZE, &sent);
    if (endpoint->connect_error)
        cause = endpoint->connect_error;
    if (code == CURLE_SEND_FAIL_REWIND)
        detail = "it closed the connection";
    else if (code == CURLE_COULDNT_CONNECT && cause)
        detail = strerror((int)cause);
    GB_AUTO_FREE char *shown = gb_printable(*detail ? detail : curl_easy_strerror(code));
    if (sent > 0)
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "lost contact with the server at %s: %s",
                       endpoint->url, shown);
    const char *remedy = "start one with \"glovebox serve\", or correct GLOVEBOX_URL";
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        remedy = "set GLOVEBOX_CA_FILE to its authority's certificate, in PEM form, and use a name "
                 "from its own certificate in GLOVEBOX_URL";
    else if (cause == EACCES)
        remedy = "use an account that may open its socket";
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot reach a server at %s (%s): %s",
                   endpoint->url, shown, remedy);
}
