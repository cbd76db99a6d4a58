#include "worker/egress/broker/transfer.h"

#include "base/clock.h"
#include "egress/head.h"
#include "worker/egress/header_lines.h"

#include <string.h>

/* libcurl reads less in one step. Only a host that answers at length during an upload gets here. */
#define UNREAD_BYTES_MAX (4 * 1024 * 1024)
#define HANDSHAKE_MS 60000L
#define POLL_MS 1000

const char *gb_field_value(const gb_strings *fields, const char *name)
{
    for (size_t i = 0; i < fields->count; i += 2)
        if (strcasecmp(fields->items[i], name) == 0)
            return fields->items[i + 1];
    return NULL;
}

void gb_transfer_release(gb_transfer *self)
{
    if (self->handle)
        curl_multi_remove_handle(self->pool, self->handle);
    curl_easy_cleanup(self->handle);
    gb_header_lines_free(self->lines);
    gb_strings_release(&self->fields);
    gb_buffer_release(&self->body);
}

static curl_socket_t open_socket(void *context, curlsocktype type, struct curl_sockaddr *address)
{
    (void)type, (void)address;
    gb_transfer *self = context;
    return self->dial(self->context);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libcurl's */
static int say_ready(void *context, char *peer, char *local, int peer_port, int local_port)
{
    (void)peer, (void)local, (void)peer_port, (void)local_port;
    gb_transfer *self = context;
    return self->on_ready(self->context) ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static size_t give_upload(char *block, size_t one, size_t capacity, void *context)
{
    (void)one;
    gb_transfer *self = context;
    size_t size = GB_MIN(self->upload_size, capacity);
    self->paused = !size && !self->upload_ended;
    if (!size)
        return self->paused ? CURL_READFUNC_PAUSE : 0;
    memcpy(block, self->upload, size);
    self->upload += size;
    self->upload_size -= size;
    self->sent += size;
    return size;
}

static size_t take_line(const char *data, size_t one, size_t size, void *context)
{
    (void)one;
    gb_transfer *self = context;
    if ((self->head_bytes += size) > GB_HEAD_BYTES_MAX)
        return 0;
    long status = 0;
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
    if (self->has_head || status < 200) /* a trailer, or an interim reply */
        return size;
    GB_AUTO_FREE char *line = gb_copy_bytes(data, size);
    line[strcspn(line, "\r\n")] = '\0';
    const char *colon = strchr(line, ':');
    if (colon && gb_is_http_token(line, (size_t)(colon - line))) {
        gb_strings_adopt(&self->fields, gb_copy_bytes(line, (size_t)(colon - line)));
        gb_strings_add(&self->fields, colon + 1 + strspn(colon + 1, " \t"));
    }
    self->status = (unsigned)status;
    self->has_head = !*line;
    return size;
}

static size_t take_body(const char *data, size_t one, size_t size, void *context)
{
    (void)one;
    gb_transfer *self = context;
    gb_buffer_append(&self->body, data, size);
    self->received += size;
    return self->body.length <= UNREAD_BYTES_MAX ? size : 0;
}

static void end(gb_transfer *self, CURLcode outcome)
{
    self->over = true;
    self->outcome = outcome;
}

void gb_transfer_begin(gb_transfer *self, gb_uplink *uplink, const char *method, const char *url,
                       int64_t length)
{
#define SET(option, value) (curl_easy_setopt(self->handle, CURLOPT_##option, value) == CURLE_OK)
    self->handle = curl_easy_init();
    gb_header_lines_add(&self->lines, "Expect:", "");
    /* The socket is dialled only if libcurl asks for one. */
    bool started =
        gb_uplink_prepare(uplink, self->handle, &self->unused_socket) &&
        SET(OPENSOCKETFUNCTION, open_socket) && SET(OPENSOCKETDATA, self) &&
        SET(PREREQFUNCTION, say_ready) && SET(PREREQDATA, self) && SET(URL, url) &&
        SET(PATH_AS_IS, 1L) && SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
        SET(CONNECTTIMEOUT_MS, HANDSHAKE_MS) && SET(HTTPHEADER, self->lines) &&
        SET(HEADERFUNCTION, take_line) && SET(HEADERDATA, self) && SET(WRITEFUNCTION, take_body) &&
        SET(WRITEDATA, self) && SET(READFUNCTION, give_upload) && SET(READDATA, self) &&
        SET(NOBODY, (long)(strcmp(method, "HEAD") == 0)) &&
        (length == GB_NO_BODY || (SET(UPLOAD, 1L) && SET(INFILESIZE_LARGE, (curl_off_t)length))) &&
        SET(CUSTOMREQUEST, method) && curl_multi_add_handle(self->pool, self->handle) == CURLM_OK;
    if (!started)
        end(self, CURLE_FAILED_INIT);
#undef SET
}

static void advance(gb_transfer *self, bool (*is_enough)(const gb_transfer *self))
{
    int64_t deadline = gb_now_ms() + GB_TRANSFER_IDLE_MS;
    if (self->paused && !self->over && (self->upload_size || self->upload_ended)) {
        self->paused = false;
        curl_easy_pause(self->handle, CURLPAUSE_CONT);
    }
    for (bool waits = false; !self->over && !is_enough(self); waits = true) {
        struct curl_waitfd cancel = {gb_cancel_fd(self->cancel), CURL_WAIT_POLLIN, 0};
        int count;
        if ((waits && curl_multi_poll(self->pool, &cancel, 1, POLL_MS, NULL) != CURLM_OK) ||
            gb_cancel_fired(self->cancel) || curl_multi_perform(self->pool, &count) != CURLM_OK)
            end(self, CURLE_ABORTED_BY_CALLBACK);
        else if (gb_now_ms() > deadline)
            end(self, CURLE_OPERATION_TIMEDOUT);
        const CURLMsg *news = curl_multi_info_read(self->pool, &count);
        if (news)
            end(self, news->data.result);
    }
}

static bool has_uploaded(const gb_transfer *self)
{
    return !self->upload_size;
}

static bool has_head(const gb_transfer *self)
{
    return self->has_head;
}

static bool has_body(const gb_transfer *self)
{
    return self->body.length;
}

void gb_transfer_write(gb_transfer *self, const char *data, size_t size)
{
    self->upload = data;
    self->upload_size = size;
    advance(self, has_uploaded);
    self->upload_size = 0;
}

void gb_transfer_await_head(gb_transfer *self)
{
    self->upload_ended = true;
    advance(self, has_head);
}

void gb_transfer_await_body(gb_transfer *self)
{
    advance(self, has_body);
}
