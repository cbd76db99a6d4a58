#include "egress/upstream.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/secret.h"
#include "base/text.h"
#include "egress/head.h"
#include "egress/names.h"
#include "egress/waiting.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/socket.h>

#define SCHEME "http://"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define STEP_BYTES 4096

const char *const gb_upstream_send_names[] = {"address", "name", NULL};

static bool read_host(const char *text, size_t length, char host[GB_HOST_SIZE])
{
    if (length > 2 && text[0] == '[' && text[length - 1] == ']') {
        GB_AUTO_FREE char *inner = gb_copy_bytes(text + 1, length - 2);
        return inet_pton(AF_INET6, inner, &(struct in6_addr){0}) == 1 &&
               gb_set_string(host, GB_HOST_SIZE, inner);
    }
    return gb_host_read(text, length, host) == GB_HOST_NAME ||
           inet_pton(AF_INET, host, &(struct in_addr){0}) == 1;
}

bool gb_upstream_read_url(const char *url, gb_upstream *upstream, gb_error *err)
{
    if (strchr(url, '@'))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "egress.upstream_proxy.url holds no password: put USER:PASSWORD in the file "
                       "that egress.upstream_proxy.credential_file names");
    const char *authority = gb_starts_with(url, SCHEME) ? url + strlen(SCHEME) : "";
    size_t length = strlen(authority) - gb_ends_with(authority, "/"), host_length;
    upstream->port = 0;
    return (gb_authority_split(authority, length, &host_length, &upstream->port) &&
            upstream->port && read_host(authority, host_length, upstream->host)) ||
           GB_FAIL(err, GB_CONFIGURATION,
                   "egress.upstream_proxy.url must look like http://proxy.example.com:3128, with "
                   "the port and no path: https and socks proxies are not supported");
}

bool gb_upstream_read_credential(const char *text, gb_upstream *upstream, gb_error *err)
{
    text += gb_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    size_t length = strcspn(text, "\r\n");
    if (length > GB_UPSTREAM_CREDENTIAL_MAX || !memchr(text, ':', length) ||
        text[length + strspn(text + length, "\r\n")])
        return GB_FAIL(err, GB_CONFIGURATION,
                       "egress.upstream_proxy.credential_file must hold USER:PASSWORD alone, on "
                       "one line of at most %d bytes",
                       GB_UPSTREAM_CREDENTIAL_MAX);
    GB_AUTO_SECRET encoded = {0};
    gb_append_base64(&encoded, text, length);
    return GB_SET_STRING(upstream->basic, encoded.data);
}

static bool send_request(const gb_upstream *upstream, int socket, const char *host, uint16_t port)
{
    bool v6 = strchr(host, ':');
    GB_AUTO_FREE char *target = gb_format("%s%s%s:%u", v6 ? "[" : "", host, v6 ? "]" : "", port);
    GB_AUTO_SECRET request = {0};
    gb_buffer_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", target, target,
                     *upstream->basic ? "Proxy-Authorization: Basic " : "", upstream->basic,
                     *upstream->basic ? "\r\n" : "");
    return gb_write_all(socket, request.data, request.length);
}

/* A server that speaks first may follow the head at once, so this looks before it takes. */
static bool receive_head(int socket, const gb_cancel *cancel, int64_t deadline, gb_buffer *head)
{
    while (head->length < GB_HEAD_BYTES_MAX && gb_readable_unless(cancel, socket, deadline)) {
        size_t before = head->length;
        ssize_t got = recv(socket, gb_buffer_reserve(head, STEP_BYTES), STEP_BYTES, MSG_PEEK);
        if (got <= 0)
            return false;
        gb_buffer_commit(head, (size_t)got);
        size_t end = gb_head_length(head);
        if (end)
            gb_buffer_truncate(head, end);
        size_t wanted = head->length - before;
        if (recv(socket, head->data + before, wanted, 0) != (ssize_t)wanted)
            return false;
        if (end)
            return true;
    }
    return false;
}

gb_reason gb_upstream_open_tunnel(const gb_upstream *upstream, int socket, const char *host,
                                  uint16_t port, const gb_cancel *cancel, int64_t deadline)
{
    GB_AUTO_BUFFER head = {0};
    if (!send_request(upstream, socket, host, port) ||
        !receive_head(socket, cancel, deadline, &head))
        return GB_REASON_CONNECT_FAILED;
    switch (gb_reply_status(head.data, head.length) / 100) {
    case 0:
        return GB_REASON_UPSTREAM_FAILED;
    case 2:
        return GB_REASON_ALLOWED;
    case 5:
        return GB_REASON_CONNECT_FAILED;
    default:
        return GB_REASON_UPSTREAM_REFUSED;
    }
}
