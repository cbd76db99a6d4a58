#include "ingress/session.h"

#include "base/clock.h"
#include "base/fd.h"
#include "egress/body.h"
#include "egress/relay.h"
#include "wire/protocol.h"

#include <string.h>
#include <sys/un.h>

#define ANSWER_MS 30000 /* for the worker to reach the port */
#define ANSWER_BYTES_MAX 4096
#define LINGER_MS 2000

static gb_refusal read_request(const gb_config *config, gb_flow *flow, gb_proxy_request *request)
{
    int64_t deadline = gb_now_ms() + (int64_t)config->worker.header_seconds * 1000;
    size_t length;
    while ((length = gb_head_length(&flow->held)) == 0) {
        if (flow->held.length >= GB_HEAD_BYTES_MAX)
            return GB_REFUSAL_TOO_LARGE;
        if (gb_now_ms() >= deadline || !gb_wait_fd(flow->from, POLLIN, deadline) ||
            !gb_receive_some(flow->from, &flow->held))
            return GB_REFUSAL_MALFORMED;
    }
    if (!gb_server_request_read(flow->held.data, length, request, &flow->cleared))
        return GB_REFUSAL_MALFORMED;
    gb_buffer_consume(&flow->held, length);
    return GB_REFUSAL_NONE;
}

static gb_refusal ask_worker(gb_visitor *visitor, const char *label)
{
    static const struct sockaddr_un address = {AF_UNIX, GB_INGRESS_SOCKET};
    GB_AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) != 0)
        return GB_REFUSAL_UNAVAILABLE;
    visitor->worker = fd;
    GB_AUTO_LINK link = gb_link_over(gb_take_fd(&fd), ANSWER_BYTES_MAX);
    link.exact = true;
    gb_link_put(&link, GB_WIRE_DATA, 0, label, strlen(label));
    json_auto_t *reply = NULL;
    gb_error err;
    bool connected = gb_wire_expect(&link, GB_WIRE_REPLY, gb_now_ms() + ANSWER_MS, &reply, &err);
    link.fd = -1;
    if (connected)
        return GB_REFUSAL_NONE;
    return err.status == GB_NOT_FOUND      ? GB_REFUSAL_UNKNOWN_URL
           : err.status == GB_FETCH_FAILED ? GB_REFUSAL_NOTHING_LISTENS
                                           : GB_REFUSAL_UNAVAILABLE;
}

static gb_refusal reach_port(gb_visitor *visitor, const char *host, const char *domain,
                             gb_guesses *guesses)
{
    char label[GB_INGRESS_LABEL_SIZE];
    if (!gb_ingress_label(host, domain, label))
        return GB_REFUSAL_UNKNOWN_URL;
    gb_refusal refusal = gb_guesses_judge(guesses, visitor->source, label);
    if (refusal)
        return refusal;
    refusal = ask_worker(visitor, label);
    if (refusal != GB_REFUSAL_UNAVAILABLE)
        gb_guesses_record(guesses, visitor->source, label, refusal != GB_REFUSAL_UNKNOWN_URL);
    return refusal;
}

/* Nothing passes after the request's body, unless the server has switched protocols. */
static void relay(const gb_proxy_request *request, gb_flow *asked, int worker)
{
    GB_CLEANUP(gb_flow_release) gb_flow answered = {.from = worker, .to = asked->from};
    gb_reply_check reply = {&answered.drained, .may_switch = request->upgrade};
    gb_body_check body = {request->chunked ? GB_BODY_CHUNK_SIZE : GB_BODY_SIZED,
                          request->content_length};
    answered.screen = (gb_screen){gb_screen_sandbox_reply, &reply};
    asked->to = worker;
    asked->paused = request->upgrade;
    asked->screen = request->upgrade ? (gb_screen){gb_screen_upgraded, &reply.switched}
                                     : (gb_screen){gb_screen_body, &body};
    gb_relay(asked, &answered, NULL);
    asked->screen = (gb_screen){0};
}

gb_refusal gb_visitor_serve(gb_visitor *visitor, const gb_config *config, gb_guesses *guesses)
{
    GB_CLEANUP(gb_flow_release) gb_flow asked = {.from = visitor->socket};
    gb_proxy_request request;
    gb_refusal refusal = read_request(config, &asked, &request);
    if (refusal) /* Browsers open spare connections, and health checks say nothing either. */
        return asked.held.length ? refusal : GB_REFUSAL_NONE;
    refusal = reach_port(visitor, request.host, config->ingress.domain, guesses);
    if (!refusal)
        relay(&request, &asked, visitor->worker);
    return refusal;
}

void gb_visitor_refuse(const gb_visitor *visitor, gb_refusal refusal)
{
    GB_AUTO_BUFFER reply = {0};
    gb_refusal_write(refusal, &reply);
    send(visitor->socket, reply.data, reply.length, MSG_NOSIGNAL);
}

void gb_visitor_linger(const gb_visitor *visitor)
{
    GB_AUTO_BUFFER ignored = {0};
    int64_t deadline = gb_now_ms() + LINGER_MS;
    shutdown(visitor->worker, SHUT_RDWR);
    shutdown(visitor->socket, SHUT_WR);
    while (gb_now_ms() < deadline && gb_wait_fd(visitor->socket, POLLIN, deadline) &&
           gb_receive_some(visitor->socket, &ignored))
        gb_buffer_truncate(&ignored, 0);
}
