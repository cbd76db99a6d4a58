#include "cli/upgrade.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define FRAME_MAX (64 << 20) /* a result lists every changed file */
#define REFUSAL_BYTES_MAX 65536
#define STEP_BYTES (2 * (size_t)GB_CHUNK_SIZE)
#define REPLY_TIMEOUT_MS 300000 /* a tunnel may have to boot its sandbox */

struct gb_upgraded {
    gb_endpoint endpoint;
    CURL *handle;
    int socket; /* libcurl's, only for polling */
    gb_buffer to_server, from_server;
    bool server_ended;

    gb_link link;
    int local; /* the thread's end of the link */
    gb_cancel *stop;
    pthread_t thread;
    bool has_thread;
};

static const char *header_value(const char *line, const char *name)
{
    if (strncasecmp(line, name, strlen(name)) != 0)
        return NULL;
    line += strlen(name);
    return line + strspn(line, " \t");
}

bool gb_upgrade_read_head(const char *data, size_t size, gb_upgrade_head *head)
{
    *head = (gb_upgrade_head){0};
    const char *end = size ? memmem(data, GB_MIN(size, GB_UPGRADE_HEAD_MAX), "\r\n\r\n", 4) : NULL;
    if (!end)
        return size < GB_UPGRADE_HEAD_MAX;
    GB_AUTO_FREE char *lines = gb_copy_bytes(data, (size_t)(end - data));
    const char *space = strchr(lines, ' ');
    if (!gb_starts_with(lines, "HTTP/1.") || !space || strspn(space + 1, "0123456789") != 3)
        return false;
    head->size = (size_t)(end - data) + 4;
    head->status = strtol(space + 1, NULL, 10);
    for (char *rest = lines, *line; (line = strsep(&rest, "\r\n"));) {
        const char *length = header_value(line, "Content-Length:");
        const char *retry_after = header_value(line, "Retry-After:");
        if (length)
            head->body_size = GB_MIN(strtoul(length, NULL, 10), REFUSAL_BYTES_MAX);
        if (retry_after)
            GB_SET_STRING(head->retry_after, retry_after);
    }
    return true;
}

/* Both return whether anything happened. TLS can hold bytes that poll() does not know of, so the
 * socket is only waited for once neither has anything to do. */
static bool send_to_server(gb_upgraded *self)
{
    gb_buffer *bytes = &self->to_server;
    size_t sent = 0;
    CURLcode code = bytes->length ? curl_easy_send(self->handle, bytes->data, bytes->length, &sent)
                                  : CURLE_AGAIN;
    /* A server that takes no more may still have said why. */
    gb_buffer_consume(bytes, code == CURLE_OK || code == CURLE_AGAIN ? sent : bytes->length);
    return code != CURLE_AGAIN;
}

static bool receive_from_server(gb_upgraded *self)
{
    size_t got = 0;
    char *room = gb_buffer_reserve(&self->from_server, STEP_BYTES);
    CURLcode code = curl_easy_recv(self->handle, room, STEP_BYTES, &got);
    gb_buffer_commit(&self->from_server, got);
    self->server_ended = code != CURLE_AGAIN && got == 0;
    return code != CURLE_AGAIN;
}

static bool is_transient(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/* Each direction is refilled only when it is empty, so TLS is offered the same bytes again. */
static bool carry_once(gb_upgraded *self)
{
    gb_buffer *up = &self->to_server, *down = &self->from_server;
    if (!up->length) {
        ssize_t got = recv(self->local, gb_buffer_reserve(up, STEP_BYTES), STEP_BYTES, 0);
        if (got == 0 || (got < 0 && !is_transient()))
            return false;
        gb_buffer_commit(up, (size_t)GB_MAX(got, 0));
    }
    bool moved = send_to_server(self);
    if (!down->length && (moved |= receive_from_server(self), self->server_ended))
        return false;
    if (down->length) {
        ssize_t sent = send(self->local, down->data, down->length, MSG_NOSIGNAL);
        if (sent >= 0 || !is_transient()) {
            gb_buffer_consume(down, sent < 0 ? down->length : (size_t)sent);
            moved = true;
        }
    }
    short remote = (short)((up->length ? POLLOUT : 0) | (down->length ? 0 : POLLIN));
    short local = (short)((up->length ? 0 : POLLIN) | (down->length ? POLLOUT : 0));
    struct pollfd watched[] = {{gb_cancel_fd(self->stop), POLLIN, 0},
                               {remote ? self->socket : -1, remote, 0},
                               {local ? self->local : -1, local, 0}};
    poll(watched, GB_COUNT(watched), moved ? 0 : -1);
    return !watched[0].revents;
}

static void *carry(void *context)
{
    gb_upgraded *self = context;
    while (carry_once(self))
        continue;
    shutdown(self->local, SHUT_RDWR);
    return NULL;
}

static bool start_carrying(gb_upgraded *self, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a socket");
    self->link = gb_link_over(ends[0], FRAME_MAX);
    self->local = ends[1];
    if (!gb_cancel_new(&self->stop, err))
        return false;
    errno = pthread_create(&self->thread, NULL, carry, self);
    self->has_thread = errno == 0;
    return self->has_thread || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a thread");
}

static bool connect_to_server(gb_upgraded *self, gb_error *err)
{
    self->handle = curl_easy_init();
    if (!self->handle || !gb_endpoint_apply(&self->endpoint, "/", self->handle) ||
        curl_easy_setopt(self->handle, CURLOPT_CONNECT_ONLY, 1L))
        return GB_FAIL(err, GB_INTERNAL, "this libcurl cannot reach %s", self->endpoint.url);
    CURLcode code = curl_easy_perform(self->handle);
    if (code == CURLE_OK)
        code = curl_easy_getinfo(self->handle, CURLINFO_ACTIVESOCKET, &self->socket);
    return code == CURLE_OK || gb_endpoint_fail(&self->endpoint, self->handle, code, "", err);
}

/* The endpoint has checked that its address and token are visible ASCII. */
static void put_request(gb_upgraded *self, const char *target, const char *protocol)
{
    const char *host = strstr(self->endpoint.base, "//") + 2, *prefix = strchrnul(host, '/');
    gb_buffer_printf(&self->to_server,
                     "GET %s%s HTTP/1.1\r\nHost: %.*s\r\nUser-Agent: glovebox/" GB_VERSION
                     "\r\nConnection: Upgrade\r\nUpgrade: %s\r\n",
                     prefix, target, (int)(prefix - host), host, protocol);
    if (self->endpoint.token)
        gb_buffer_printf(&self->to_server, "Authorization: Bearer %s\r\n", self->endpoint.token);
    gb_buffer_append_text(&self->to_server, "\r\n");
}

/* Leaves whatever follows the head in `from_server`. */
static bool await_reply(gb_client *client, gb_upgraded *self, gb_upgrade_head *head, gb_error *err)
{
    gb_buffer *reply = &self->from_server;
    for (int64_t deadline = gb_now_ms() + REPLY_TIMEOUT_MS;;) {
        if (!gb_upgrade_read_head(reply->data, reply->length, head))
            return GB_FAIL(err, GB_INTERNAL, "%s does not speak HTTP: check GLOVEBOX_URL",
                           self->endpoint.url);
        if (head->size && (head->status == 101 || reply->length - head->size >= head->body_size))
            break;
        if (self->server_ended || gb_now_ms() >= deadline)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the server at %s gave no answer",
                           self->endpoint.url);
        if (!send_to_server(self) && !receive_from_server(self) &&
            !gb_client_wait(client, self->socket, self->to_server.length ? POLLOUT : POLLIN,
                            deadline, err))
            return false;
    }
    gb_buffer_consume(reply, head->size);
    return true;
}

bool gb_upgrade(gb_client *client, const char *target, const char *protocol, gb_upgraded **upgraded,
                gb_error *err)
{
    for (int64_t waited = 0;;) {
        GB_AUTO(gb_upgraded) *self = gb_alloc(sizeof *self);
        self->link.fd = self->local = -1;
        gb_endpoint_copy(gb_client_endpoint(client), &self->endpoint);
        put_request(self, target, protocol);
        gb_upgrade_head head;
        if (!connect_to_server(self, err) || !await_reply(client, self, &head, err))
            return false;
        if (head.status == 101) {
            if (!start_carrying(self, err))
                return false;
            *upgraded = GB_TAKE(self);
            return true;
        }
        json_auto_t *refusal = NULL;
        gb_client_fail(client, head.status, &self->from_server, &refusal, err);
        if (!gb_client_back_off(client, gb_retry_delay(head.status, head.retry_after, refusal),
                                &waited, err))
            return false;
    }
}

gb_link *gb_upgraded_link(gb_upgraded *upgraded)
{
    return &upgraded->link;
}

void gb_upgraded_drain(gb_upgraded *upgraded, int stop)
{
    /* The thread hangs up when it has passed on everything. */
    shutdown(upgraded->link.fd, SHUT_WR);
    struct pollfd watched[] = {{upgraded->link.fd, 0, 0}, {stop, POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(watched, GB_COUNT(watched), -1));
}

void gb_upgraded_free(gb_upgraded *upgraded)
{
    if (!upgraded)
        return;
    if (upgraded->has_thread) {
        gb_cancel_fire(upgraded->stop);
        pthread_join(upgraded->thread, NULL);
    }
    gb_cancel_free(upgraded->stop);
    gb_close(&upgraded->local);
    gb_link_release(&upgraded->link);
    gb_buffer_release(&upgraded->to_server);
    gb_buffer_release(&upgraded->from_server);
    curl_easy_cleanup(upgraded->handle);
    gb_endpoint_release(&upgraded->endpoint);
    free(upgraded);
}
