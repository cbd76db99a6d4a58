/* From a request's target to its route, parameters and query. */
#include "base/error.h"
#include "base/text.h"
#include "worker/fronts/http/exchange.h"

#include <errno.h>
#include <string.h>

#define GB_ENTRY(name) extern const gb_route gb_routes_##name[];
#include "fronts/http/routes.inc"
#undef GB_ENTRY

const gb_route *const gb_route_tables[] = {
#define GB_ENTRY(name) gb_routes_##name,
#include "fronts/http/routes.inc"
#undef GB_ENTRY
    NULL,
};

typedef struct span {
    const char *start;
    size_t length;
} span;

static bool matches(const char *pattern, const char *url, span found[GB_ROUTE_PARAMETERS_MAX])
{
    for (size_t count = 0; *pattern;) {
        if (*pattern != '{') {
            if (*pattern++ != *url++)
                return false;
            continue;
        }
        size_t length = strcspn(url, strcmp(pattern, "{path}") == 0 ? "" : "/");
        if (length == 0)
            return false;
        found[count++] = (span){url, length};
        url += length;
        pattern = strchr(pattern, '}') + 1;
    }
    return !*url;
}

static bool decode(span text, char **decoded, gb_error *err)
{
    *decoded = gb_copy_bytes(text.start, text.length);
    size_t length = MHD_http_unescape(*decoded);
    return strlen(*decoded) == length ||
           GB_FAIL(err, GB_BAD_REQUEST, "the URL must not hold a NUL byte");
}

static bool choose(gb_exchange *exchange, const gb_route *route, const span *found, gb_error *err)
{
    gb_buffer_release(&exchange->allowed);
    exchange->request.route = route;
    for (size_t i = 0; i < GB_ROUTE_PARAMETERS_MAX && found[i].start; i++)
        if (!decode(found[i], &exchange->request.parameters[i], err))
            return false;
    return true;
}

bool gb_exchange_route(gb_exchange *exchange, gb_error *err)
{
    const char *method = strcmp(exchange->method, "HEAD") == 0 ? "GET" : exchange->method;
    gb_buffer *allowed = &exchange->allowed;
    const gb_dialect *dialect = exchange->dialect;
    const gb_route *const *tables = dialect ? dialect->tables : gb_route_tables;
    for (size_t i = 0; tables[i]; i++)
        for (const gb_route *route = tables[i]; route->method; route++) {
            span found[GB_ROUTE_PARAMETERS_MAX] = {0};
            if (!matches(route->path, exchange->url, found))
                continue;
            if (strcmp(route->method, method) == 0)
                return choose(exchange, route, found, err);
            gb_buffer_printf(allowed, "%s%s", allowed->length ? ", " : "", route->method);
        }
    if (dialect)
        return GB_FAIL(err, GB_BAD_REQUEST, "Glovebox does not serve %.20s %.200s of %s's API",
                       method, exchange->url, dialect->name);
    if (allowed->length)
        return GB_FAIL(err, GB_BAD_REQUEST, "this path takes only %s", allowed->data);
    return GB_FAIL(err, GB_NOT_FOUND, "there is no such route: GET /openapi.json lists them");
}

/* Text that does not read as the field's type stays a string, for validation to refuse. */
static json_t *convert(const gb_field *field, const char *text)
{
    char *end;
    errno = 0;
    json_int_t number = strtoll(text, &end, 10);
    if (field && field->type == GB_INTEGER && *text && !*end && !errno)
        return json_integer(number);
    return json_string(text);
}

static bool add_argument(gb_http_request *request, const char *raw_name, const char *raw_text,
                         gb_error *err)
{
    GB_AUTO_FREE char *name = NULL;
    GB_AUTO_FREE char *text = NULL;
    if (!decode((span){raw_name, strlen(raw_name)}, &name, err) ||
        !decode((span){raw_text, strlen(raw_text)}, &text, err))
        return false;
    if (!gb_is_utf8(name, strlen(name)) || !gb_is_utf8(text, strlen(text)))
        return GB_FAIL(err, GB_BAD_REQUEST, "the query must be UTF-8");
    const gb_field *field = request->route->query;
    while (field && strcmp(field->name, name) != 0)
        field = field[1].name ? field + 1 : NULL;
    json_t *earlier = json_object_get(request->query, name);
    if (!*text && (field || !*name))
        return true;
    if (json_is_array(earlier))
        json_array_append_new(earlier, json_string(text));
    else if (earlier)
        return GB_FAIL(err, GB_BAD_REQUEST, "the query gives %.100s twice", name);
    else if (field && field->type == GB_ARRAY)
        json_object_set_new(request->query, name, json_pack("[s]", text));
    else
        json_object_set_new(request->query, name, convert(field, text));
    return true;
}

typedef struct reading {
    gb_http_request *request;
    gb_error *err;
    bool good;
} reading;

static enum MHD_Result on_argument(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *text)
{
    (void)kind;
    reading *query = context;
    query->good = add_argument(query->request, name, text ? text : "", query->err);
    return query->good ? MHD_YES : MHD_NO;
}

bool gb_exchange_read_query(gb_exchange *exchange, gb_error *err)
{
    gb_http_request *request = &exchange->request;
    request->query = json_object();
    reading query = {request, err, true};
    MHD_get_connection_values(exchange->peer->handle, MHD_GET_ARGUMENT_KIND, on_argument, &query);
    if (exchange->dialect)
        gb_schema_drop_unknown(request->route->query, request->query);
    return query.good && (gb_schema_validate(request->worker->config, request->route->query,
                                             request->query, GB_BAD_REQUEST, err) ||
                          GB_WRAP(err, "in the query"));
}
