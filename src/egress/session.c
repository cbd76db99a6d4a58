#include "egress/session.h"

#include "base/clock.h"
#include "base/fd.h"
#include "egress/body.h"
#include "egress/head.h"
#include "egress/hello.h"
#include "egress/relay.h"
#include "egress/waiting.h"

#include <string.h>

#define HEAD_MS 30000
#define LINGER_MS 2000

typedef struct session {
    const gb_session_terms *terms;
    gb_proxy_request request;
    gb_egress_decision decision;
    uint64_t connection; /* once it is allowed */
    gb_flow outward, inward;
    int client, server;
} session;

static void session_release(session *s)
{
    gb_flow_release(&s->outward);
    gb_flow_release(&s->inward);
    gb_close(&s->server);
}

void gb_session_refuse(int client, gb_reason reason, const gb_egress_decision *decision)
{
    GB_AUTO_FREE char *target = decision->port ? gb_format("%s:%u", decision->host, decision->port)
                                               : gb_copy_string("the connection");
    bool unlisted = reason == GB_REASON_NOT_ALLOWLISTED || reason == GB_REASON_PORT_NOT_ALLOWLISTED;
    GB_AUTO_FREE char *body =
        gb_format("Glovebox refused %s (%s): %s.%s\n", target, decision->reason,
                  gb_reasons[reason].explanation,
                  unlisted ? " This sandbox keeps the list that it started with, so a host that "
                             "was added since needs a new sandbox."
                           : "");
    /* Most clients show only the status line of a failed CONNECT, so the reason is there too. */
    GB_AUTO_FREE char *reply =
        gb_format("HTTP/1.1 %s (%s)\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Connection: close\r\n\r\n%s",
                  gb_reasons[reason].status, decision->reason, strlen(body), body);
    send(client, reply, strlen(reply), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void conclude(session *s, gb_reason reason)
{
    gb_rule_conclude(&s->terms->rule, reason, &s->decision);
    if (reason == GB_REASON_ALLOWED)
        s->connection = gb_traffic_new_connection();
    s->terms->report(s->terms->context,
                     &(gb_egress_event){s->decision, .traffic.connection = s->connection});
}

static void report_end(const session *s, const gb_egress_decision *allowed)
{
    gb_egress_event end = {
        *allowed, {s->connection, s->outward.delivered, s->inward.delivered}, true};
    s->terms->report(s->terms->context, &end);
}

/* Closing with unread input would reset the connection, and could take the answer with it. */
static void linger(session *s)
{
    int64_t deadline = gb_now_ms() + LINGER_MS;
    gb_close(&s->server);
    if (s->outward.drained && !s->outward.sealed) /* The client has sent all that it will. */
        return;
    shutdown(s->client, SHUT_WR);
    while (gb_readable_unless(s->terms->closing, s->client, deadline) &&
           gb_receive_some(s->client, &s->outward.held))
        gb_buffer_truncate(&s->outward.held, 0);
}

static bool read_request(session *s)
{
    gb_buffer *received = &s->outward.held;
    int64_t deadline = gb_now_ms() + HEAD_MS;
    size_t length;
    while ((length = gb_head_length(received)) == 0)
        if (received->length >= GB_HEAD_BYTES_MAX ||
            !gb_readable_unless(s->terms->closing, s->client, deadline) ||
            !gb_receive_some(s->client, received))
            return false;
    if (!gb_proxy_request_read(received->data, length, &s->request, &s->outward.cleared))
        return false;
    gb_buffer_consume(received, length);
    return true;
}

static gb_reason admit(session *s, bool well_formed)
{
    const gb_session_terms *terms = s->terms;
    if (well_formed && (s->request.tunnel || !terms->rule.transport))
        return gb_egress_decide(&terms->rule, terms->resolver, s->request.host, s->request.port,
                                terms->closing, &s->decision, &s->server);
    GB_SET_STRING(s->decision.host, s->request.host);
    s->decision.port = s->request.port;
    return well_formed ? GB_REASON_NOT_PUBLIC_HTTPS : GB_REASON_BAD_REQUEST;
}

static void run_tunnel(session *s)
{
    static const char access_denied_alert[] = {21, 3, 3, 0, 2, 2, 49};
    GB_AUTO_FREE char *established =
        gb_format("HTTP/1.1 %s\r\n\r\n", gb_reasons[GB_REASON_ALLOWED].status);
    send(s->client, established, strlen(established), MSG_NOSIGNAL);
    gb_hello_check check = {.expected = s->decision.host};
    s->outward.screen = (gb_screen){gb_screen_hello, &check};
    if (gb_relay(&s->outward, &s->inward, s->terms->closing))
        return;
    if (check.refusal == GB_REASON_TLS_NAME_MISMATCH)
        GB_SET_STRING(s->decision.host, check.named);
    conclude(s, check.refusal);
    send(s->client, access_denied_alert, sizeof access_denied_alert, MSG_NOSIGNAL);
}

static void run_plain_request(session *s)
{
    gb_body_check check = {s->request.chunked ? GB_BODY_CHUNK_SIZE : GB_BODY_SIZED,
                           s->request.content_length};
    s->outward.screen = (gb_screen){gb_screen_body, &check};
    s->inward.screen = (gb_screen){gb_screen_reply, NULL};
    if (!gb_relay(&s->outward, &s->inward, s->terms->closing))
        conclude(s, GB_REASON_BAD_REQUEST);
}

/* What the client sends next waits for the reply. A server that has not switched would read it as
 * a second request. */
static void run_upgrade(session *s)
{
    bool switched = false;
    s->outward.paused = true;
    s->outward.screen = (gb_screen){gb_screen_upgraded, &switched};
    s->inward.screen = (gb_screen){gb_screen_reply, &switched};
    gb_relay(&s->outward, &s->inward, s->terms->closing);
}

void gb_session_serve(const gb_session_terms *terms, int client)
{
    GB_CLEANUP(session_release) session s = {.terms = terms, .client = client, .server = -1};
    bool well_formed = read_request(&s);
    if (!well_formed && (s.outward.held.length == 0 || gb_cancel_fired(terms->closing)))
        return; /* nothing was asked for */
    gb_reason reason = admit(&s, well_formed);
    conclude(&s, reason);
    const gb_egress_decision first = s.decision;
    s.outward.from = s.inward.to = client;
    s.outward.to = s.inward.from = s.server;
    s.inward.wide_places = terms->wide_places;
    if (reason != GB_REASON_ALLOWED)
        gb_session_refuse(client, reason, &s.decision);
    else if (s.request.tunnel)
        run_tunnel(&s);
    else if (s.request.upgrade)
        run_upgrade(&s);
    else
        run_plain_request(&s);
    if (first.allowed)
        report_end(&s, &first);
    linger(&s);
}
