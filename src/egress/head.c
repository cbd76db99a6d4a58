#include "egress/head.h"

#include "egress/names.h"

#include <string.h>

#define HTTP_PORT 80
#define SCHEME "http://"
#define CLOSING_FIELDS "Connection: close\r\n\r\n"
#define UPGRADING_FIELDS "Connection: Upgrade\r\n\r\n"

typedef struct text {
    const char *data;
    size_t length;
} text;

#define SHOWN(part) (int)(part).length, (part).data

/* Takes what comes before `separator`, and drops that. Takes all if there is none. */
static text take_until(text *from, char separator)
{
    const char *end = memchr(from->data, separator, from->length);
    text part = {from->data, end ? (size_t)(end - from->data) : from->length};
    size_t used = part.length + (end != NULL);
    *from = (text){from->data + used, from->length - used};
    return part;
}

static text take_line(text *from)
{
    text line = take_until(from, '\n');
    line.length -= line.length > 0 && line.data[line.length - 1] == '\r';
    return line;
}

static text trimmed(text part)
{
    while (part.length && (part.data[0] == ' ' || part.data[0] == '\t'))
        part = (text){part.data + 1, part.length - 1};
    while (part.length && (part.data[part.length - 1] == ' ' || part.data[part.length - 1] == '\t'))
        part.length--;
    return part;
}

static bool starts(text part, const char *word)
{
    return part.length >= strlen(word) && strncasecmp(part.data, word, strlen(word)) == 0;
}

static bool is(text part, const char *word)
{
    return part.length == strlen(word) && starts(part, word);
}

bool gb_is_http_token(const char *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (data[i] <= ' ' || data[i] > '~' || strchr("\"(),/:;<=>?@[\\]{}", data[i]))
            return false;
    return length > 0;
}

bool gb_is_http_value(const char *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (((unsigned char)data[i] < ' ' && data[i] != '\t') || data[i] == '\x7f')
            return false;
    return true;
}

size_t gb_head_length(const gb_buffer *received)
{
    text rest = {received->data, GB_MIN(received->length, GB_HEAD_BYTES_MAX)};
    while (rest.length)
        if (take_line(&rest).length == 0 && rest.data[-1] == '\n')
            return (size_t)(rest.data - received->data);
    return 0;
}

static bool read_authority(text authority, gb_proxy_request *request)
{
    size_t host_length;
    if (!gb_authority_split(authority.data, authority.length, &host_length, &request->port))
        return false;
    gb_host_read(authority.data, host_length, request->host);
    return request->port != 0;
}

static bool is_version(text part)
{
    return is(part, "HTTP/1.1") || is(part, "HTTP/1.0");
}

static bool split_request_line(text line, text *method, text *target, text *version)
{
    if (!gb_is_http_value(line.data, line.length) || memchr(line.data, '\t', line.length))
        return false;
    *method = take_until(&line, ' ');
    *target = take_until(&line, ' ');
    *version = line;
    return gb_is_http_token(method->data, method->length) && is_version(*version);
}

static bool split_field(text line, text *name, text *value)
{
    bool has_colon = memchr(line.data, ':', line.length);
    *name = take_until(&line, ':');
    *value = trimmed(line);
    return has_colon && gb_is_http_token(name->data, name->length) &&
           gb_is_http_value(value->data, value->length);
}

static bool read_request_line(text line, gb_proxy_request *request, gb_buffer *forward)
{
    text method, target, version;
    if (!split_request_line(line, &method, &target, &version))
        return false;
    request->tunnel = is(method, "CONNECT");
    if (request->tunnel)
        return read_authority(target, request);
    if (!starts(target, SCHEME))
        return false;
    text authority = {target.data + strlen(SCHEME), 0};
    size_t rest = target.length - strlen(SCHEME);
    while (authority.length < rest && !strchr("/?#", authority.data[authority.length]))
        authority.length++;
    text path = {authority.data + authority.length, rest - authority.length};
    path = take_until(&path, '#');
    /* Some clients leave a URL's user and password in, beside the field that carries them. */
    while (memchr(authority.data, '@', authority.length))
        take_until(&authority, '@');
    request->port = HTTP_PORT;
    gb_buffer_printf(forward, "%.*s %s%.*s %.*s\r\nHost: %.*s\r\n", SHOWN(method),
                     starts(path, "/") ? "" : "/", SHOWN(path), SHOWN(version), SHOWN(authority));
    return read_authority(authority, request);
}

static bool read_length(text digits, uint64_t *length)
{
    for (size_t i = 0; i < digits.length; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9')
            return false;
        *length = *length * 10 + (uint64_t)(digits.data[i] - '0');
    }
    return digits.length > 0 && digits.length < 19;
}

static bool is_for_one_hop(text name)
{
    return is(name, "Connection") || is(name, "Keep-Alive") || is(name, "Upgrade") ||
           starts(name, "Proxy-");
}

bool gb_is_transfer_field(const char *name)
{
    text field = {name, strlen(name)};
    return is_for_one_hop(field) || is(field, "Host") || is(field, "Content-Length") ||
           is(field, "Transfer-Encoding");
}

/* One protocol with no version, such as websocket. That leaves out TLS/1.2 and HTTP/2.0, which like
 * h2c would carry further requests, under any Host. */
static bool may_switch_to(text protocol)
{
    return gb_is_http_token(protocol.data, protocol.length) && !starts(protocol, "h2");
}

static void end_head(gb_proxy_request *request, text protocol, gb_buffer *forward)
{
    request->upgrade = may_switch_to(protocol) && !request->chunked && !request->content_length;
    if (request->upgrade)
        gb_buffer_printf(forward, "Upgrade: %.*s\r\n" UPGRADING_FIELDS, SHOWN(protocol));
    else
        gb_buffer_append_text(forward, CLOSING_FIELDS);
}

/* Passes on all but Host, which the caller has written. */
static bool read_fields(text rest, gb_proxy_request *request, gb_buffer *forward)
{
    unsigned framings = 0;
    text protocol = {0};
    for (text line; (line = take_line(&rest)).length > 0;) {
        text name, value;
        if (!split_field(line, &name, &value))
            return false;
        bool sized = is(name, "Content-Length"), coded = is(name, "Transfer-Encoding");
        framings += sized || coded;
        request->chunked |= coded;
        if (framings > 1 || (sized && !read_length(value, &request->content_length)) ||
            (coded && !is(value, "chunked")))
            return false;
        if (is(name, "Upgrade"))
            protocol = value;
        if (!request->tunnel && !is_for_one_hop(name) && !is(name, "Host"))
            gb_buffer_printf(forward, "%.*s: %.*s\r\n", SHOWN(name), SHOWN(value));
    }
    if (!request->tunnel)
        end_head(request, protocol, forward);
    return true;
}

bool gb_proxy_request_read(const char *head, size_t length, gb_proxy_request *request,
                           gb_buffer *forward)
{
    text rest = {head, length};
    *request = (gb_proxy_request){0};
    return read_request_line(take_line(&rest), request, forward) &&
           read_fields(rest, request, forward);
}

static bool find_host(text fields, text *host)
{
    unsigned count = 0;
    for (text line, name, value; (line = take_line(&fields)).length > 0;)
        if (split_field(line, &name, &value) && is(name, "Host") && count++ == 0)
            *host = value;
    return count == 1;
}

bool gb_server_request_read(const char *head, size_t length, gb_proxy_request *request,
                            gb_buffer *forward)
{
    text rest = {head, length}, method, target, version, host = {0};
    *request = (gb_proxy_request){.port = HTTP_PORT};
    if (!split_request_line(take_line(&rest), &method, &target, &version) ||
        is(method, "CONNECT") || !starts(target, "/") || !find_host(rest, &host) ||
        !read_authority(host, request))
        return false;
    gb_buffer_printf(forward, "%.*s %.*s %.*s\r\nHost: %.*s\r\n", SHOWN(method), SHOWN(target),
                     SHOWN(version), SHOWN(host));
    return read_fields(rest, request, forward);
}

unsigned gb_reply_status(const char *head, size_t length)
{
    text rest = {head, length}, line = take_line(&rest);
    text version = take_until(&line, ' '), digits = take_until(&line, ' ');
    uint64_t status = 0;
    if (!is_version(version) || digits.length != 3 || !read_length(digits, &status) ||
        status < 100 || !gb_is_http_value(line.data, line.length))
        return 0;
    for (text name, value; (line = take_line(&rest)).length > 0;)
        if (!split_field(line, &name, &value))
            return 0;
    return (unsigned)status;
}

static void pass_reply_lines(text head, bool switching, gb_buffer *cleared)
{
    for (text line; (line = take_line(&head)).length > 0;) {
        text field = line, name = take_until(&field, ':');
        if (is_for_one_hop(name) && !(switching && is(name, "Upgrade")))
            continue;
        gb_buffer_append(cleared, line.data, line.length);
        gb_buffer_append_text(cleared, "\r\n");
    }
}

gb_screening gb_screen_reply(void *switched, gb_buffer *held, gb_buffer *cleared)
{
    for (size_t length; (length = gb_head_length(held)) > 0;) {
        text head = {held->data, length}, rest = head, status_line = take_line(&rest);
        take_until(&status_line, ' ');
        text status = take_until(&status_line, ' ');
        bool switching = switched && is(status, "101");
        bool interim = !switching && starts(status, "1");
        pass_reply_lines(head, switching, cleared);
        gb_buffer_append_text(cleared, switching ? UPGRADING_FIELDS
                                       : interim ? "\r\n"
                                                 : CLOSING_FIELDS);
        gb_buffer_consume(held, length);
        if (switching)
            *(bool *)switched = true;
        if (!interim)
            return GB_SCREEN_OPAQUE;
    }
    return held->length < GB_HEAD_BYTES_MAX ? GB_SCREEN_MORE : GB_SCREEN_OPAQUE;
}

gb_screening gb_screen_upgraded(void *switched, gb_buffer *held, gb_buffer *cleared)
{
    (void)held;
    (void)cleared;
    return *(const bool *)switched ? GB_SCREEN_OPAQUE : GB_SCREEN_END;
}
