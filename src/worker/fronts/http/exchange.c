#include "worker/fronts/http/exchange.h"

#include "base/clock.h"
#include "base/error.h"
#include "worker/calls/admission.h"
#include "worker/calls/audit.h"

#include <string.h>

/* A refused body up to this size is read and dropped, which keeps the connection usable. */
#define DRAINED_BYTES_MAX (64 * 1024)

const char *gb_http_header(const gb_http_request *request, const char *name)
{
    const gb_exchange *exchange = (const gb_exchange *)request;
    return MHD_lookup_connection_value(exchange->peer->handle, MHD_HEADER_KIND, name);
}

static enum MHD_Result find_prefix(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind, (void)value;
    const char **prefix = context;
    if (strncasecmp(name, *prefix, strlen(*prefix)) == 0)
        *prefix = NULL;
    return *prefix ? MHD_YES : MHD_NO;
}

bool gb_http_has_header_prefix(const gb_http_request *request, const char *prefix)
{
    const gb_exchange *exchange = (const gb_exchange *)request;
    MHD_get_connection_values(exchange->peer->handle, MHD_HEADER_KIND, find_prefix,
                              (void *)&prefix);
    return !prefix;
}

static bool parse_count(const char *text, uint64_t *count)
{
    size_t digits = strspn(text, "0123456789");
    *count = strtoull(text, NULL, 10);
    return digits > 0 && digits <= 18 && !text[digits + strspn(text + digits, " \t")];
}

bool gb_http_lease_epoch(const gb_http_request *request, uint64_t *epoch, gb_error *err)
{
    const char *text = gb_http_header(request, "Glovebox-Lease-Epoch");
    *epoch = 0;
    return !text || (parse_count(text, epoch) && *epoch) ||
           GB_FAIL(err, GB_BAD_REQUEST, "Glovebox-Lease-Epoch must be a run's lease_epoch");
}

bool gb_http_caller(gb_http_request *request, gb_caller *caller, gb_error *err)
{
    gb_exchange *exchange = (gb_exchange *)request;
    if (!exchange->cancel && (!gb_cancel_new(&exchange->cancel, err) ||
                              !gb_cancel_on_hangup(exchange->cancel, exchange->peer->socket, err)))
        return false;
    *caller = (gb_caller){&request->principal, request->parameters[0], .cancel = exchange->cancel,
                          .details = request->details};
    return gb_http_lease_epoch(request, &caller->lease_epoch, err);
}

gb_exchange *gb_exchange_new(gb_worker *worker, gb_http_peer *peer, const char *method,
                             const char *url)
{
    gb_exchange *exchange = gb_alloc(sizeof *exchange);
    exchange->request.worker = worker;
    exchange->request.details = json_object();
    exchange->request.stall_timeout_ms = (int64_t)worker->config->worker.idle_seconds * 1000;
    exchange->peer = peer;
    exchange->dialect = peer->listener->dialect;
    exchange->method = method;
    exchange->url = url;
    return exchange;
}

static void release_state(gb_exchange *exchange, gb_status outcome)
{
    gb_http_request *request = &exchange->request;
    if (request->release)
        GB_TAKE(request->release)(request->state, outcome);
    gb_slot_release(&exchange->slot);
}

static enum MHD_Result count_framing(void *count, enum MHD_ValueKind kind, const char *name,
                                     const char *value)
{
    (void)kind, (void)value;
    *(int *)count +=
        strcasecmp(name, "Content-Length") == 0 || strcasecmp(name, "Transfer-Encoding") == 0;
    return MHD_YES;
}

/* A body with two possible ends could hide a second request from a proxy in front. */
static bool check_framing(gb_exchange *exchange, gb_error *err)
{
    gb_http_request *request = &exchange->request;
    const char *length = gb_http_header(request, "Content-Length");
    const char *coding = gb_http_header(request, "Transfer-Encoding");
    int count = 0;
    MHD_get_connection_values(exchange->peer->handle, MHD_HEADER_KIND, count_framing, &count);
    if (count > 1 || (length && !parse_count(length, &request->body_bytes)) ||
        (coding && strcasecmp(coding, "chunked") != 0))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "send either one Content-Length or Transfer-Encoding: chunked");
    return true;
}

static bool check_scope(gb_http_request *request, gb_error *err)
{
    const gb_route *route = request->route;
    if (gb_principal_require(&request->principal, route->scopes, err))
        return true;
    if (route->call) {
        gb_complete_path_id(request, &(gb_error){0}); /* only for the record */
        gb_caller caller = {.principal = &request->principal, .run_id = request->parameters[0]};
        json_auto_t *unchecked = json_object();
        gb_audit_refusal(request->worker, &caller, route->call, unchecked, err->status);
    }
    return false;
}

bool gb_http_admit(gb_http_request *request, size_t count, gb_error *err)
{
    return gb_admit_requests(request->worker, &request->principal, count, err) &&
           gb_http_peer_claim(((gb_exchange *)request)->peer, &request->principal, false, err);
}

static bool take_slot(gb_exchange *exchange, gb_work work, gb_error *err)
{
    const gb_http_request *request = &exchange->request;
    return gb_quotas_take_slot(request->worker->quotas, request->principal.tenant_id, work, NULL,
                               &exchange->slot, err);
}

static bool gives_pages(const gb_route *route)
{
    for (const gb_field *field = route->query; field && field->name; field++)
        if (strcmp(field->name, "cursor") == 0)
            return !route->call;
    return false;
}

static bool authenticate(gb_exchange *exchange, gb_error *err)
{
    gb_http_request *request = &exchange->request;
    if (!exchange->dialect)
        return gb_exchange_authenticate(exchange, request->route->open, err);
    return gb_exchange_read_query(exchange, err) &&
           (request->route->open || exchange->dialect->authenticate(request, err));
}

static bool admit(gb_exchange *exchange, gb_error *err)
{
    gb_http_request *request = &exchange->request;
    if (!gb_exchange_route(exchange, err))
        return false;
    const gb_route *route = request->route;
    /* The limits come before the scope, since a refusal for that is audited. */
    if (!authenticate(exchange, err) ||
        !(route->essential || route->open
              ? gb_http_peer_claim(exchange->peer, &request->principal, true, err)
              : gb_http_admit(request, 1, err)) ||
        !check_scope(request, err) || !gb_complete_path_id(request, err) ||
        (!request->query && !gb_exchange_read_query(exchange, err)) ||
        !gb_complete_field_ids(request, request->query, err) ||
        (route->upgrade && !gb_exchange_admit_upgrade(exchange, err)))
        return false;
    const char *coding = gb_http_header(request, "Content-Encoding");
    if (coding && !route->decodes && strcasecmp(coding, "identity") != 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "send the body uncompressed, with no Content-Encoding");
    if (route->transfers && !take_slot(exchange, GB_WORK_TRANSFER, err))
        return false;
    return route->begin ? route->begin(request, err)
                        : gb_exchange_check_size(exchange, request->body_bytes, err);
}

bool gb_exchange_head(gb_exchange *exchange)
{
    gb_http_request *request = &exchange->request;
    exchange->peer->deadline = GB_NEVER;
    gb_error err;
    bool framed = check_framing(exchange, &err);
    if (!framed || !admit(exchange, &err)) {
        exchange->failure = err;
        release_state(exchange, err.status);
        /* The library can reply before a body or after it, and closes the connection if before. */
        if (!framed || request->body_bytes > DRAINED_BYTES_MAX ||
            gb_http_header(request, "Transfer-Encoding") || gb_http_header(request, "Expect"))
            return gb_exchange_send(exchange);
    }
    exchange->peer->deadline = gb_now_ms() + request->stall_timeout_ms;
    return true;
}

static bool receive(gb_exchange *exchange, const char *data, size_t size, gb_error *err)
{
    gb_http_request *request = &exchange->request;
    if (!request->route->receive) /* whose progress does not move the deadline */
        return gb_exchange_collect(exchange, data, size, err);
    exchange->peer->deadline = GB_NEVER;
    bool taken = request->route->receive(request, data, size, err);
    exchange->peer->deadline = gb_now_ms() + request->stall_timeout_ms;
    return taken;
}

void gb_exchange_body(gb_exchange *exchange, const char *data, size_t size)
{
    gb_error err;
    if (exchange->failure.status || receive(exchange, data, size, &err))
        return;
    /* The rest is dropped, until its end or the deadline. */
    exchange->failure = err;
    release_state(exchange, err.status);
    gb_exchange_drop_body(exchange);
}

static bool handle(gb_exchange *exchange, gb_error *err)
{
    const gb_route *route = exchange->request.route;
    return gb_exchange_parse(exchange, err) &&
           (!route->body ||
            gb_complete_field_ids(&exchange->request, exchange->request.body, err)) &&
           (!gives_pages(route) || take_slot(exchange, GB_WORK_PAGE, err)) &&
           route->handle(&exchange->request, err);
}

bool gb_exchange_reply(gb_exchange *exchange)
{
    exchange->peer->deadline = GB_NEVER;
    gb_error err;
    if (!exchange->failure.status && !handle(exchange, &err))
        exchange->failure = err;
    /* Before the reply, so that a client that has it finds the call over. */
    if (!exchange->read) {
        release_state(exchange, exchange->failure.status);
        gb_exchange_drop_body(exchange);
    }
    return gb_exchange_send(exchange);
}

void gb_exchange_free(gb_exchange *exchange, bool answered)
{
    gb_http_request *request = &exchange->request;
    gb_status failure = exchange->failure.status;
    release_state(exchange, failure || answered ? failure : GB_BAD_REQUEST);
    for (size_t i = 0; i < GB_ROUTE_PARAMETERS_MAX; i++)
        free(request->parameters[i]);
    if (request->context)
        exchange->dialect->free_context(request->context);
    json_decref(request->query);
    json_decref(request->details);
    gb_buffer_release(&exchange->allowed);
    gb_exchange_drop_body(exchange);
    gb_unread_release(&exchange->unread);
    gb_cancel_free(exchange->cancel);
    gb_http_peer_release(exchange->peer);
    free(exchange);
}
