/* The ingress's readers. The input is what a visitor sends, and is also read as a sandbox's reply.
 */
#include "fuzz/support/target.h"
#include "ingress/http.h"

#include <string.h>

#define CLOSING "\r\nConnection: close\r\n\r\n"
#define UPGRADING "\r\nConnection: Upgrade\r\n\r\n"

/* Every reader finds the same lines in it, and it ends by saying what becomes of the connection. */
static void check_head(const char *data, size_t length, const char *ending)
{
    GB_AUTO_FREE char *head = gb_copy_bytes(data, length);
    REQUIRE(strlen(head) == length && strstr(head, "\r\n\r\n") == head + length - 4);
    for (const char *at = head; *at; at++)
        REQUIRE((at[0] == '\r') == (at[1] == '\n') && !(at[0] == '\n' && at[1] == ' '));
    const char *connection = strcasestr(head, "\r\nConnection:");
    REQUIRE(ending ? connection && strcmp(connection, ending) == 0 : !connection);
}

static void check_request(const gb_buffer *received)
{
    size_t length = gb_head_length(received);
    gb_proxy_request request;
    GB_AUTO_BUFFER forward = {0};
    if (!length || !gb_server_request_read(received->data, length, &request, &forward))
        return;
    REQUIRE(!request.tunnel && strchr(forward.data, ' ')[1] == '/');
    check_head(forward.data, forward.length, request.upgrade ? UPGRADING : CLOSING);
    const char *host = strcasestr(forward.data, "\r\nHost:");
    REQUIRE(host && !strcasestr(host + 1, "\r\nHost:"));
    char label[GB_INGRESS_LABEL_SIZE];
    if (!gb_ingress_label(request.host, "localhost", label))
        return;
    GB_AUTO_FREE char *named = gb_format("\r\nHost: %s.localhost", label);
    REQUIRE(strncasecmp(host, named, strlen(named)) == 0);
    REQUIRE(strlen(strchr(label, '-') + 1) == GB_INGRESS_SECRET_DIGITS);
}

/* Whatever the sandbox sends, the visitor gets interim heads and then one that is final. */
static void check_reply(const uint8_t *data, size_t size, bool may_switch, size_t step)
{
    bool ended = !size;
    gb_reply_check check = {&ended, .may_switch = may_switch};
    GB_AUTO_BUFFER passed = {0};
    if (run_screen((gb_screen){gb_screen_sandbox_reply, &check}, data, size, step, &passed) ==
        GB_SCREEN_MORE)
        gb_refusal_write(GB_REFUSAL_BAD_REPLY, &passed);
    REQUIRE(may_switch || !check.switched);
    for (bool interim = true; interim;) {
        const char *end = memmem(passed.data, passed.length, "\r\n\r\n", 4);
        REQUIRE(end);
        size_t length = (size_t)(end - passed.data) + 4;
        unsigned status = gb_reply_status(passed.data, length);
        REQUIRE(status && (status != 101 || check.switched));
        interim = status < 200 && status != 101;
        check_head(passed.data, length, interim ? NULL : status == 101 ? UPGRADING : CLOSING);
        gb_buffer_consume(&passed, length);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_BUFFER received = {0};
    gb_buffer_append(&received, data, size);
    check_request(&received);
    check_reply(data, size, false, SIZE_MAX);
    check_reply(data, size, true, size / 16 + 1);
    return 0;
}
