/* The proxy's readers of HTTP. The input is what a sandbox sends to the proxy, and is also read as
 * a server's reply. */
#include "egress/body.h"
#include "egress/head.h"
#include "egress/names.h"
#include "fuzz/support/target.h"

#include <string.h>

static size_t count_fields(const char *head, const char *start)
{
    GB_AUTO_FREE char *line = gb_format("\r\n%s", start);
    size_t count = 0;
    for (const char *at = head; (at = strcasestr(at, line)); at++)
        count++;
    return count;
}

/* No server can read it as two requests, or as one for another host than was judged. */
static void check_forwarded(const gb_proxy_request *request, const gb_buffer *forward)
{
    const char *head = forward->data;
    REQUIRE(strlen(head) == forward->length);
    REQUIRE(strstr(head, "\r\n\r\n") == head + forward->length - 4);
    for (const char *at = head; *at; at++)
        REQUIRE((at[0] == '\r') == (at[1] == '\n'));
    REQUIRE(strchr(head, ' ')[1] == '/');
    REQUIRE(count_fields(head, "Host:") == 1 && count_fields(head, "Connection:") == 1);
    REQUIRE(count_fields(head, "Proxy-") + count_fields(head, "Upgrade: h2") == 0);
    REQUIRE(count_fields(head, "Upgrade:") == request->upgrade);
    REQUIRE(!request->upgrade || (!request->chunked && request->content_length == 0));
    REQUIRE(count_fields(head, "Transfer-Encoding:") == request->chunked);
    REQUIRE(count_fields(head, "Content-Length:") + request->chunked <= 1);
    const char *length = strcasestr(head, "\r\nContent-Length:");
    REQUIRE(request->content_length == (length ? strtoull(strchr(length, ':') + 1, NULL, 10) : 0));

    const char *authority = strstr(head, "\r\nHost: ") + strlen("\r\nHost: ");
    char host[GB_HOST_SIZE];
    size_t host_length;
    uint16_t port = 80;
    REQUIRE(gb_authority_split(authority, strcspn(authority, "\r"), &host_length, &port));
    gb_host_read(authority, host_length, host);
    REQUIRE(strcmp(host, request->host) == 0 && port == request->port);
}

static gb_screening pass_body(const gb_proxy_request *request, const void *data, size_t size,
                              size_t step, gb_buffer *passed)
{
    gb_body_check check = {request->chunked ? GB_BODY_CHUNK_SIZE : GB_BODY_SIZED,
                           request->content_length};
    return run_screen((gb_screen){gb_screen_body, &check}, data, size, step, passed);
}

static void check_body(const gb_proxy_request *request, const gb_buffer *body)
{
    GB_AUTO_BUFFER whole = {0};
    GB_AUTO_BUFFER trickled = {0};
    GB_AUTO_BUFFER again = {0};
    gb_screening word = pass_body(request, body->data, body->length, SIZE_MAX, &whole);
    REQUIRE(word != GB_SCREEN_OPAQUE && whole.length <= body->length);
    REQUIRE(request->chunked || whole.length == GB_MIN(request->content_length, body->length));
    REQUIRE(pass_body(request, body->data, body->length, 1, &trickled) == word);
    REQUIRE(same_bytes(&whole, &trickled));
    /* The server finds the end just where the proxy did. */
    gb_screening second = pass_body(request, whole.data, whole.length, SIZE_MAX, &again);
    REQUIRE((second == GB_SCREEN_END) == (word == GB_SCREEN_END) && same_bytes(&whole, &again));
}

static void check_reply(const uint8_t *data, size_t size, bool upgrade)
{
    GB_AUTO_BUFFER whole = {0};
    GB_AUTO_BUFFER trickled = {0};
    bool switched = false;
    gb_screen screen = {gb_screen_reply, upgrade ? &switched : NULL};
    gb_screening word = run_screen(screen, data, size, SIZE_MAX, &whole);
    REQUIRE(word == GB_SCREEN_MORE || word == GB_SCREEN_OPAQUE);
    REQUIRE(!switched || (word == GB_SCREEN_OPAQUE && memmem(data, size, " 101", 4)));
    REQUIRE(run_screen(screen, data, size, size / 16 + 1, &trickled) == word);
    REQUIRE(same_bytes(&whole, &trickled));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_reply(data, size, false);
    check_reply(data, size, true);
    GB_AUTO_BUFFER received = {0};
    gb_buffer_append(&received, data, size);
    size_t length = gb_head_length(&received);
    REQUIRE(length <= GB_MIN(size, GB_HEAD_BYTES_MAX));
    gb_proxy_request request;
    GB_AUTO_BUFFER forward = {0};
    if (!length || !gb_proxy_request_read((const char *)data, length, &request, &forward))
        return 0;
    REQUIRE(request.port != 0 && is_one_line(request.host));
    /* The policy reads the host a second time, and must find the same. */
    char reread[GB_HOST_SIZE];
    REQUIRE(gb_host_read(request.host, strlen(request.host), reread) != GB_HOST_NAME ||
            strcmp(reread, request.host) == 0);
    if (request.tunnel) {
        REQUIRE(forward.length == 0);
        return 0;
    }
    check_forwarded(&request, &forward);
    gb_buffer_consume(&received, length);
    check_body(&request, &received);
    return 0;
}
