#include "worker/egress/broker/connection.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "egress/head.h"
#include "egress/policy.h"
#include "egress/waiting.h"
#include "tls/authority.h"
#include "wire/protocol.h"
#include "wire/pump.h"

#include <microhttpd.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#define HEAD_MS 30000
#define IDLE_SECONDS 60 /* between requests, and for a client to take the end of the last reply */
#define BUSY_SECONDS (GB_TRANSFER_IDLE_MS / 1000 + IDLE_SECONDS)
#define CERTIFICATE_DAYS 2
#define BLOCK_BYTES (64 * 1024)
#define MEMORY_BYTES (2 * GB_HEAD_BYTES_MAX)
#define TLS_HANDSHAKE 22
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

typedef struct connection {
    gb_broker_client client;
    gb_link *link;
    const gb_cancel *ending;
    gb_buffer unread; /* by the server */
    int closed;       /* a timer that runs from when the server has closed its socket */
    /* The rest belongs to the server's thread. */
    char *target;
    gb_broker_request *request;
} connection;

static void connection_release(connection *self)
{
    gb_broker_request_free(self->request);
    gb_broker_client_release(&self->client);
    gb_buffer_release(&self->unread);
    gb_close(&self->closed);
    free(self->target);
}

static void say(gb_link *link, const char *text)
{
    gb_link_put(link, GB_WIRE_DATA, 0, text, strlen(text));
    gb_link_flush(link);
}

static void refuse(gb_broker_client *client, gb_link *link, gb_reason reason)
{
    GB_AUTO_FREE char *body = gb_broker_refuse(client, reason);
    GB_AUTO_FREE char *reply =
        gb_format("HTTP/1.1 %s (%s)\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Connection: close\r\n\r\n%s",
                  gb_reasons[reason].status, gb_reasons[reason].name, strlen(body), body);
    say(link, reply);
}

void gb_broker_turn_away(const gb_broker_context *context, gb_link *link)
{
    refuse(&(gb_broker_client){.context = context}, link, GB_REASON_OVERLOADED);
}

static bool read_more(connection *self, int64_t deadline)
{
    gb_frame frame;
    while (!gb_link_next(self->link, &frame)) {
        if (self->link->ended || !gb_readable_unless(self->ending, self->link->fd, deadline))
            return false;
        gb_link_fill(self->link);
    }
    gb_buffer_append(&self->unread, frame.data, frame.size);
    return frame.kind == GB_WIRE_DATA;
}

/* Leaves the client's first bytes for the server in `unread`. */
static gb_reason read_opening(connection *self)
{
    gb_broker_client *client = &self->client;
    const gb_broker_grant *grant = client->context->grant;
    int64_t deadline = gb_now_ms() + HEAD_MS;
    size_t length;
    while ((length = gb_head_length(&self->unread)) == 0)
        if (self->unread.length >= GB_HEAD_BYTES_MAX || !read_more(self, deadline))
            return GB_REASON_BAD_REQUEST;
    gb_proxy_request opening;
    GB_AUTO_BUFFER plain = {0};
    if (!gb_proxy_request_read(self->unread.data, length, &opening, &plain))
        return GB_REASON_BAD_REQUEST;
    gb_buffer_consume(&self->unread, length);
    GB_SET_STRING(client->host, opening.host);
    client->port = opening.port;
    client->mirrored = gb_destination_list_covers(&grant->mirrored, opening.host, opening.port);
    gb_egress_decision unused;
    gb_reason reason = gb_rule_match(&(gb_rule){.allowed = grant->order.hosts}, opening.host,
                                     strlen(opening.host), opening.port, &unused);
    if (reason != GB_REASON_ALLOWED)
        return reason;
    if (opening.tunnel) {
        say(self->link, "HTTP/1.1 200 Connection established\r\n\r\n");
        while (!self->unread.length && read_more(self, gb_now_ms() + IDLE_SECONDS * 1000))
            continue;
        client->tls =
            !client->mirrored || (self->unread.length && *self->unread.data == TLS_HANDSHAKE);
        return GB_REASON_ALLOWED;
    }
    /* That head asks to close, since the client's next request could be for another host. */
    gb_buffer_append(&plain, self->unread.data, self->unread.length);
    gb_buffer_truncate(&self->unread, 0);
    gb_buffer_append(&self->unread, plain.data, plain.length);
    return client->mirrored ? GB_REASON_ALLOWED : GB_REASON_HTTPS_REQUIRED;
}

static void *take_target(void *context, const char *target, struct MHD_Connection *handle)
{
    (void)handle;
    connection *self = context;
    free(self->target);
    self->target = gb_copy_string(target);
    return NULL;
}

static enum MHD_Result take_field(void *fields, enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    (void)kind;
    gb_strings_add(fields, name);
    gb_strings_add(fields, value ? value : "");
    return MHD_YES;
}

static ssize_t give_body(void *request, uint64_t position, char *block, size_t capacity)
{
    (void)position;
    ssize_t size = gb_broker_request_read(request, block, capacity);
    return size > 0   ? size
           : size < 0 ? MHD_CONTENT_READER_END_WITH_ERROR
                      : MHD_CONTENT_READER_END_OF_STREAM;
}

static enum MHD_Result answer(gb_broker_request *request, const char *method,
                              struct MHD_Connection *handle)
{
    const gb_broker_reply *reply = gb_broker_request_answer(request);
    /* libmicrohttpd 0.9.75 sends a last chunk even after a reply that can have no body. */
    bool sized = reply->length >= 0 || reply->status == MHD_HTTP_NOT_MODIFIED;
    struct MHD_Response *response = MHD_create_response_from_callback(
        sized ? (uint64_t)GB_MAX(reply->length, 0) : MHD_SIZE_UNKNOWN, BLOCK_BYTES, give_body,
        request, NULL);
    if (!response)
        return MHD_NO;
    if (!sized && strcmp(method, "HEAD") == 0)
        MHD_add_response_header(response, "Connection", "close");
    for (size_t i = 0; i < reply->fields.count; i += 2)
        MHD_add_response_header(response, reply->fields.items[i], reply->fields.items[i + 1]);
    enum MHD_Result queued = MHD_queue_response(handle, reply->status, response);
    MHD_destroy_response(response);
    return queued;
}

/* Even a refusal waits for the end of the body, since a client that is sending does not read. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *handle, const char *url,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **slot)
{
    (void)url, (void)version, (void)slot;
    connection *self = context;
    if (!self->request) {
        GB_AUTO_STRINGS fields = {0};
        MHD_get_connection_values(handle, MHD_HEADER_KIND, take_field, &fields);
        MHD_set_connection_option(handle, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)BUSY_SECONDS);
        self->request = gb_broker_request_new(&self->client, method, self->target, &fields);
        return MHD_YES;
    }
    if (!*size)
        return answer(self->request, method, handle);
    gb_broker_request_write(self->request, data, *size);
    *size = 0;
    return MHD_YES;
}

static void on_completed(void *context, struct MHD_Connection *handle, void **slot,
                         enum MHD_RequestTerminationCode how)
{
    (void)slot, (void)how;
    gb_broker_request_free(GB_TAKE(((connection *)context)->request));
    MHD_set_connection_option(handle, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)IDLE_SECONDS);
}

static void on_connection(void *context, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode event)
{
    (void)handle, (void)slot;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED)
        timerfd_settime(((connection *)context)->closed, 0,
                        &(struct itimerspec){.it_value.tv_sec = IDLE_SECONDS}, NULL);
}

static bool issue(const gb_broker_client *client, char **certificate, char **key, gb_error *err)
{
    const gb_broker_grant *grant = client->context->grant;
    GB_CLEANUP(gb_tls_credential_release) gb_tls_credential authority = {0};
    GB_CLEANUP(gb_tls_credential_release) gb_tls_credential issued = {0};
    if (!gb_tls_from_pem(grant->certificate, grant->key, &authority, err) ||
        !gb_tls_issue_for_host(&authority, client->host, CERTIFICATE_DAYS, &issued, err))
        return false;
    *certificate = gb_tls_pem(&issued, false);
    *key = gb_tls_pem(&issued, true);
    return true;
}

/* A server with one thread and one connection, so that its callbacks may wait. */
static struct MHD_Daemon *start_server(connection *self, char *certificate, char *key)
{
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (char[]){TLS_PRIORITIES}},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC |
                     (key ? MHD_USE_TLS : 0);
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, on_request, self,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)MEMORY_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_URI_LOG_CALLBACK, take_target, self,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, self,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, self,
        MHD_OPTION_ARRAY, key ? tls : &tls[GB_COUNT(tls) - 1],
        MHD_OPTION_END);
    // clang-format on
}

static bool watch(int set, int fd)
{
    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static bool run_server(connection *self, gb_error *err)
{
    GB_AUTO_FREE char *certificate = NULL;
    GB_AUTO_FREE char *key = NULL;
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);
    GB_AUTO_CLOSE int ours = ends[0];
    GB_AUTO_CLOSE int servers = ends[1];
    GB_AUTO_CLOSE int stop = epoll_create1(EPOLL_CLOEXEC);
    self->closed = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (!watch(stop, self->closed) || !watch(stop, gb_cancel_fd(self->ending)) ||
        send(ours, self->unread.data, self->unread.length, MSG_NOSIGNAL) !=
            (ssize_t)self->unread.length)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare a connection");
    gb_buffer_release(&self->unread);
    if (!gb_cancel_new(&self->client.abandoned, err) ||
        !gb_cancel_on_hangup(self->client.abandoned, servers, err) ||
        (self->client.tls && !issue(&self->client, &certificate, &key, err)))
        return false;
    struct MHD_Daemon *server = start_server(self, certificate, key);
    if (!server)
        return GB_FAIL(err, GB_INTERNAL, "cannot start a server for a connection");
    struct sockaddr unnamed = {.sa_family = AF_UNIX};
    if (MHD_add_connection(server, gb_take_fd(&servers), &unnamed, sizeof unnamed) == MHD_YES)
        gb_pump_run(self->link, gb_take_fd(&ours), stop);
    gb_cancel_fire(self->client.abandoned);
    MHD_stop_daemon(server);
    return true;
}

void gb_broker_serve(const gb_broker_context *context, gb_link *link, const gb_cancel *ending)
{
    GB_CLEANUP(connection_release)
    connection self = {{.context = context}, link, ending, .closed = -1};
    gb_reason reason = read_opening(&self);
    gb_error err;
    if (reason != GB_REASON_ALLOWED)
        refuse(&self.client, link, reason);
    else if (self.unread.length && !run_server(&self, &err))
        GB_LOG(GB_ERROR, "broker.failed", GB_TEXT("tenant", context->grant->tenant_id),
               GB_TEXT("run", context->grant->run_id), GB_TEXT("message", err.message));
}
