#include "ingress/http.h"

#include "egress/names.h"

#include <string.h>

/* A browser would otherwise give a page's URL, and so its secret, to each site that it links to. */
#define REFERRER_FIELD "Referrer-Policy: same-origin\r\n"

static const struct {
    const char *name, *status, *explanation;
} refusals[] = {
    [GB_REFUSAL_MALFORMED] = {"malformed", "400 Bad Request",
                              "The request is not HTTP/1.1 with a path and one Host."},
    [GB_REFUSAL_TOO_LARGE] = {"too_large", "431 Request Header Fields Too Large",
                              "The request's head is larger than 64 KiB."},
    [GB_REFUSAL_UNKNOWN_URL] = {"unknown_url", "404 Not Found",
                                "No port is open at this address. Its run may have ended."},
    [GB_REFUSAL_GUESSING] = {"guessing", "429 Too Many Requests",
                             "Too many unknown addresses were tried. Wait, and try again."},
    [GB_REFUSAL_NOTHING_LISTENS] = {"nothing_listens", "502 Bad Gateway",
                                    "Nothing listens on this port in the sandbox."},
    [GB_REFUSAL_BAD_REPLY] = {"bad_reply", "502 Bad Gateway",
                              "The server in the sandbox did not answer in HTTP/1.1."},
    [GB_REFUSAL_UNAVAILABLE] = {"unavailable", "503 Service Unavailable",
                                "The sandbox is busy or out of reach. Try again."},
    [GB_REFUSAL_FULL] = {"full", "503 Service Unavailable",
                         "There are too many connections. Try again."},
};

const char *gb_refusal_name(gb_refusal refusal)
{
    return refusals[refusal].name;
}

void gb_refusal_write(gb_refusal refusal, gb_buffer *reply)
{
    const char *explanation = refusals[refusal].explanation;
    gb_buffer_printf(reply,
                     "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                     "Cache-Control: no-store\r\nConnection: close\r\n\r\n%s\n",
                     refusals[refusal].status, strlen(explanation) + 1, explanation);
}

bool gb_ingress_label(const char *host, const char *domain, char label[GB_INGRESS_LABEL_SIZE])
{
    size_t digits = strcspn(host, "-"), length = digits + 1 + GB_INGRESS_SECRET_DIGITS;
    uint16_t port;
    if (!host[digits] || length >= GB_INGRESS_LABEL_SIZE || !gb_port_read(host, digits, &port) ||
        strspn(host + digits + 1, "0123456789abcdef") != GB_INGRESS_SECRET_DIGITS ||
        host[length] != '.' || strcmp(host + length + 1, domain) != 0)
        return false;
    gb_set_string(label, length + 1, host);
    return true;
}

/* The added field comes first, so that a policy of the server's own overrides it. */
static gb_screening pass_head(gb_reply_check *check, gb_buffer *held, size_t length,
                              gb_buffer *cleared)
{
    GB_AUTO_BUFFER head = {0};
    GB_AUTO_BUFFER passed = {0};
    gb_buffer_append(&head, held->data, length);
    gb_buffer_consume(held, length);
    gb_screening verdict = gb_screen_reply(&check->switched, &head, &passed);
    size_t status_line = strcspn(passed.data, "\n") + 1;
    gb_buffer_append(cleared, passed.data, status_line);
    if (verdict == GB_SCREEN_OPAQUE && !check->switched)
        gb_buffer_append_text(cleared, REFERRER_FIELD);
    gb_buffer_append_text(cleared, passed.data + status_line);
    return verdict;
}

gb_screening gb_screen_sandbox_reply(void *context, gb_buffer *held, gb_buffer *cleared)
{
    gb_reply_check *check = context;
    for (;;) {
        size_t length = gb_head_length(held);
        if (!length && held->length < GB_HEAD_BYTES_MAX && !*check->ended)
            return GB_SCREEN_MORE;
        unsigned status = length ? gb_reply_status(held->data, length) : 0;
        if (!status || (status == 101 && !check->may_switch))
            break;
        if (pass_head(check, held, length, cleared) == GB_SCREEN_OPAQUE)
            return GB_SCREEN_OPAQUE;
    }
    gb_refusal_write(GB_REFUSAL_BAD_REPLY, cleared);
    return GB_SCREEN_END;
}
