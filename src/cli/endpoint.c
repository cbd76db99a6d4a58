#include "cli/endpoint.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/unix.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define CONNECT_SECONDS 10L
#define IDLE_SECONDS 5L /* far below the time after which a server drops an idle connection */

static bool is_visible_ascii(const char *text)
{
    for (; *text; text++)
        if (*text <= ' ' || *text > '~')
            return false;
    return true;
}

static bool parse_socket(const char *path, gb_endpoint *endpoint, gb_error *err)
{
    endpoint->base = gb_copy_string("http://localhost");
    if (strlen(path) < sizeof((struct sockaddr_un){0}).sun_path) {
        endpoint->socket = gb_copy_string(path);
        return true;
    }
    const char *name;
    endpoint->socket_directory = gb_open_parent(path, &name);
    if (endpoint->socket_directory < 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot reach %s", endpoint->url);
    endpoint->socket = gb_format("/proc/self/fd/%d/%s", endpoint->socket_directory, name);
    return true;
}

bool gb_endpoint_parse(const char *url, const char *token, const char *ca_file,
                       gb_endpoint *endpoint, gb_error *err)
{
    *endpoint = (gb_endpoint){
        .url = gb_copy_string(url),
        .token = token ? gb_copy_string(token) : NULL,
        .ca_file = ca_file ? gb_copy_string(ca_file) : NULL,
        .socket_directory = -1,
    };
    if (token && !is_visible_ascii(token))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "GLOVEBOX_TOKEN holds a space, a line break or another character that no "
                       "token has: copy it again");
    if (ca_file && access(ca_file, R_OK) != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read GLOVEBOX_CA_FILE, %s", ca_file);
    if (gb_starts_with(url, "unix:") && strcmp(url, "unix:") != 0)
        return parse_socket(url + strlen("unix:"), endpoint, err);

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

void gb_endpoint_release(gb_endpoint *endpoint)
{
    free(endpoint->url);
    free(endpoint->token);
    free(endpoint->ca_file);
    free(endpoint->base);
    free(endpoint->socket);
    gb_close(&endpoint->socket_directory);
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)context, (void)purpose;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

bool gb_endpoint_apply(const gb_endpoint *endpoint, const char *target, CURL *handle)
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
    if (endpoint->ca_file && (curl_easy_setopt(handle, CURLOPT_CAINFO, endpoint->ca_file) ||
                              curl_easy_setopt(handle, CURLOPT_CAPATH, NULL)))
        return false;
    if (endpoint->token && (curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) ||
                            curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, endpoint->token)))
        return false;
    GB_AUTO_FREE char *url = gb_format("%s%s", endpoint->base, target);
    return !curl_easy_setopt(handle, CURLOPT_URL, url) &&
           !curl_easy_setopt(handle, CURLOPT_PROXY, "") &&
           !curl_easy_setopt(handle, CURLOPT_UNIX_SOCKET_PATH, endpoint->socket) &&
           !curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, open_socket) &&
           !curl_easy_setopt(handle, CURLOPT_USERAGENT, "glovebox/" GB_VERSION);
}

bool gb_endpoint_fail(const gb_endpoint *endpoint, CURL *handle, CURLcode code, const char *detail,
                      gb_error *err)
{
    long cause = 0, sent = 0;
    curl_easy_getinfo(handle, CURLINFO_OS_ERRNO, &cause);
    curl_easy_getinfo(handle, CURLINFO_REQUEST_SIZE, &sent);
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
        remedy = "set GLOVEBOX_CA_FILE to its authority's certificate, in PEM form";
    else if (cause == EACCES)
        remedy = "use an account that may open its socket";
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot reach a server at %s (%s): %s",
                   endpoint->url, shown, remedy);
}
