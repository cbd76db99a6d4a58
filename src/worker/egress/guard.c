#include "worker/egress/guard.h"

#include "base/error.h"
#include "base/fd.h"
#include "worker/egress/request_path.h"

#include <string.h>

#define REDIRECTS_MAX 10

static bool conclude(const gb_guard *guard, gb_reason reason, const gb_egress_decision *decision,
                     const gb_journal_detail *detail, gb_error *err)
{
    if (!gb_journal_record(guard->journal, decision, detail, err))
        return false;
    return reason == GB_REASON_ALLOWED ||
           GB_FAIL(err, gb_reasons[reason].status[0] == '4' ? GB_POLICY_DENIED : GB_FETCH_FAILED,
                   "%s:%u was refused (%s): %s", decision->host, decision->port, decision->reason,
                   gb_reasons[reason].explanation);
}

bool gb_guard_screen(const gb_guard *guard, const gb_url *url, gb_error *err)
{
    gb_egress_decision decision;
    gb_reason reason =
        gb_rule_match(&guard->rule, url->host, strlen(url->host), url->port, &decision);
    gb_rule_conclude(&guard->rule, reason, &decision);
    return reason == GB_REASON_ALLOWED || conclude(guard, reason, &decision, NULL, err);
}

bool gb_guard_check_credential(const gb_credential *credential, const gb_url *url,
                               const char *method, gb_error *err)
{
    if (!url->https)
        return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                       "a credential is sent only over HTTPS: use an https URL");
    if (!gb_credential_is_for(credential, url->host))
        return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                       "credential %s is not for %s: send the request without it", credential->name,
                       url->host);
    /* The path is sent as it was written, and a server may or may not normalise it. */
    const char *target = strchrnul(url->text + strlen("https://"), '/');
    GB_AUTO_FREE char *written = gb_copy_bytes(target, strcspn(target, "?"));
    GB_AUTO_FREE char *path = gb_request_path(target);
    return (gb_credential_covers(credential, method, written) &&
            (path ? gb_credential_covers(credential, method, path) : !credential->paths.count)) ||
           GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                   "credential %s is not for this method or this path: send the request without it",
                   credential->name);
}

static bool make_hop(const gb_guard *guard, const gb_outbound *hop, gb_outbound_reply *reply,
                     gb_error *err)
{
    gb_egress_decision decision;
    GB_AUTO_CLOSE int socket = -1;
    gb_reason reason = gb_uplink_connect(guard->uplink, guard->rule, hop->url->host, hop->url->port,
                                         hop->cancel, &decision, &socket);
    gb_journal_detail detail = {
        .traffic.connection = gb_traffic_new_connection(),
        .method = hop->method,
        .credential = hop->credential && !hop->withholds ? hop->credential->name : NULL};
    if (!conclude(guard, reason, &decision, &detail, err))
        return false;
    bool sent = gb_outbound_send(hop, guard->uplink, gb_take_fd(&socket), reply, err);
    detail.traffic.sent = reply->bytes_sent;
    detail.traffic.received = reply->bytes_received;
    detail.status = reply->status;
    gb_journal_finish(guard->journal, &detail);
    return sent;
}

static void drop_header(gb_strings *headers, const char *name)
{
    GB_AUTO_STRINGS all = *headers;
    *headers = (gb_strings){0};
    for (size_t i = 0; i < all.count; i++)
        if (strcspn(all.items[i], ":;") != strlen(name) ||
            strncasecmp(all.items[i], name, strlen(name)) != 0)
            gb_strings_add(headers, all.items[i]);
}

static bool redirect(gb_outbound *hop, const gb_outbound_reply *reply, gb_url *url, gb_error *err)
{
    gb_url next;
    if (!gb_url_read(url, gb_outbound_redirect(reply), &next, err)) {
        err->status = GB_FETCH_FAILED;
        return GB_WRAP(err, "%s redirected", url->host);
    }
    if (!gb_url_same_origin(url, &next)) {
        hop->withholds = true;
        drop_header(&hop->headers, "Authorization");
        drop_header(&hop->headers, "Cookie");
    }
    if (reply->status == 303 ? strcmp(hop->method, "HEAD") != 0
                             : reply->status < 303 && strcmp(hop->method, "POST") == 0) {
        hop->method = "GET";
        hop->body = NULL;
        drop_header(&hop->headers, "Content-Type");
    }
    gb_url_release(url);
    *url = next;
    return true;
}

static void release_hop(gb_outbound *hop)
{
    gb_strings_release(&hop->headers);
}

bool gb_guard_fetch(const gb_guard *guard, const gb_outbound *request, gb_url *last,
                    gb_outbound_reply *reply, gb_error *err)
{
    *last = *request->url;
    last->text = gb_copy_string(last->text);
    *reply = (gb_outbound_reply){0};
    GB_CLEANUP(release_hop) gb_outbound hop = *request;
    hop.url = last;
    hop.headers = (gb_strings){0};
    for (size_t i = 0; i < request->headers.count; i++)
        gb_strings_add(&hop.headers, request->headers.items[i]);
    for (int redirects = 0; redirects <= REDIRECTS_MAX; redirects++) {
        gb_outbound_reply_release(reply);
        hop.withholds |= hop.credential && !gb_guard_check_credential(hop.credential, last,
                                                                      hop.method, &(gb_error){0});
        if (!make_hop(guard, &hop, reply, err))
            return redirects > 0 && GB_WRAP(err, "after a redirect");
        if (!gb_outbound_redirect(reply))
            return true;
        if (!redirect(&hop, reply, last, err))
            return false;
    }
    return GB_FAIL(err, GB_FETCH_FAILED, "%s redirected more than %d times", request->url->host,
                   REDIRECTS_MAX);
}
