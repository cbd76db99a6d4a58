/* JSON bodies, which are held whole, and the bounds on the memory that they take. */
#include "base/error.h"
#include "worker/fronts/http/exchange.h"

#include <inttypes.h>

#define SMALL_BODY_BYTES (64 * 1024) /* up to this, a body never has to wait for room */
#define FEW_VALUES 1024              /* nor for room to be parsed in */
#define VALUE_BYTES 256              /* what an empty object takes once parsed */

bool gb_exchange_check_size(const gb_exchange *exchange, uint64_t size, gb_error *err)
{
    uint64_t limit = exchange->request.worker->config->worker.max_body_bytes;
    return size <= limit ||
           GB_FAIL(err, GB_TOO_LARGE,
                   "the body is larger than %" PRIu64 " bytes, which is http.max_body_bytes: "
                   "send large data with PUT /v1/runs/{run}/files/{path}",
                   limit);
}

bool gb_exchange_collect(gb_exchange *exchange, const char *data, size_t size, gb_error *err)
{
    if (exchange->request.route->open)
        return GB_FAIL(err, GB_BAD_REQUEST, "this route takes no body");
    size_t total = exchange->text.length + size;
    if (!gb_exchange_check_size(exchange, total, err) ||
        (total > SMALL_BODY_BYTES && !gb_http_peer_charge(exchange->peer, size, err)))
        return false;
    gb_buffer_append(&exchange->text, data, size);
    return true;
}

static bool charge_values(gb_exchange *exchange, const char *text, size_t size, gb_error *err)
{
    size_t values = gb_count_values(text, size);
    return values <= FEW_VALUES || (gb_check_value_count(text, size, err) &&
                                    gb_http_peer_charge(exchange->peer, values * VALUE_BYTES, err));
}

bool gb_http_charge_json(gb_http_request *request, const char *text, size_t size, gb_error *err)
{
    gb_exchange *exchange = (gb_exchange *)request;
    return (size <= SMALL_BODY_BYTES || gb_http_peer_charge(exchange->peer, size, err)) &&
           charge_values(exchange, text, size, err);
}

/* One at a time for each tenant, so that large bodies cannot take every processor. */
static bool parse(gb_http_request *request, const gb_buffer *text, gb_error *err)
{
    GB_AUTO_SLOT slot = {0};
    return (text->length <= SMALL_BODY_BYTES ||
            gb_quotas_take_slot(request->worker->quotas, request->principal.tenant_id, GB_WORK_JSON,
                                NULL, &slot, err)) &&
           gb_json_parse(text->data, text->length, &request->body, err);
}

bool gb_exchange_parse(gb_exchange *exchange, gb_error *err)
{
    gb_http_request *request = &exchange->request;
    gb_buffer *text = &exchange->text;
    if (!charge_values(exchange, text->data, text->length, err))
        return false;
    if (request->route->parses_body) {
        request->text = text;
        return true;
    }
    if (text->length == 0)
        request->body = json_object();
    else if (!parse(request, text, err))
        return false;
    gb_buffer_release(text);
    if (exchange->dialect && !request->route->any_body)
        gb_schema_drop_unknown(request->route->body, request->body);
    return request->route->any_body ||
           gb_schema_validate(request->worker->config, request->route->body, request->body,
                              GB_BAD_REQUEST, err);
}

void gb_exchange_drop_body(gb_exchange *exchange)
{
    gb_buffer_release(&exchange->text);
    json_decref(GB_TAKE(exchange->request.body));
    exchange->peer->large_bytes = 0;
}
