/* Who is calling: the holder of a token, or in auth_mode dev any local program but a browser. */
#include "base/error.h"
#include "worker/fronts/http/exchange.h"

#include <string.h>

#define DEV_TENANT "dev"

static bool names_loopback(const char *host)
{
    const char *colon = strrchr(host, ':');
    bool has_port = colon && !strchr(colon, ']');
    GB_AUTO_FREE char *with_port = gb_format("%s%s", host, has_port ? "" : ":80");
    gb_listen_address address;
    return gb_listen_address_parse(with_port, &address) && address.local && !address.path;
}

static bool has_foreign_origin(const gb_http_request *request)
{
    const char *origin = gb_http_header(request, "Origin");
    const char *host = gb_http_header(request, "Host");
    const char *authority = origin ? strstr(origin, "://") : NULL;
    return origin && !(authority && host && strcasecmp(authority + strlen("://"), host) == 0);
}

/* A page can send requests to loopback, or rebind its own name there. Its browser then says where
 * the request comes from, or shows the foreign name. This server has no page of its own. */
static bool check_not_a_page(const gb_exchange *exchange, gb_error *err)
{
    const gb_http_request *request = &exchange->request;
    const char *host = gb_http_header(request, "Host");
    const char *site = gb_http_header(request, "Sec-Fetch-Site");
    if (exchange->peer->listener->tcp && (!host || !names_loopback(host)))
        return GB_FAIL(err, GB_FORBIDDEN,
                       "in auth_mode dev, Host must be localhost or a loopback address: use one, "
                       "or set auth_mode: token");
    bool own_origin = request->route->own_origin_only && exchange->peer->listener->tcp;
    if ((gb_http_header(request, "Origin") && !own_origin) || (site && strcmp(site, "none") != 0))
        return GB_FAIL(err, GB_FORBIDDEN,
                       "auth_mode dev refuses requests from web pages: send no Origin, or set "
                       "auth_mode: token");
    return true;
}

static bool check_token(gb_http_request *request, gb_error *err)
{
    const char *header = gb_http_header(request, "Authorization");
    if (!header || strncasecmp(header, "Bearer ", strlen("Bearer ")) != 0)
        return GB_FAIL(err, GB_UNAUTHENTICATED,
                       "send a token as Authorization: Bearer TOKEN; the command line takes it "
                       "from GLOVEBOX_TOKEN");
    header += strlen("Bearer ");
    header += strspn(header, " ");
    GB_AUTO_FREE char *secret = gb_copy_bytes(header, strcspn(header, " \t"));
    gb_token token;
    if (!gb_token_verify(request->worker->db, secret, &token, err))
        return false;
    GB_SET_STRING(request->principal.tenant_id, token.tenant_id);
    GB_SET_STRING(request->principal.token_id, token.id);
    request->principal.scopes = token.scopes;
    return true;
}

bool gb_exchange_authenticate(gb_exchange *exchange, bool open, gb_error *err)
{
    gb_http_request *request = &exchange->request;
    if (request->route->own_origin_only && has_foreign_origin(request))
        return GB_FAIL(err, GB_FORBIDDEN, "this route refuses web pages: send no Origin");
    if (request->worker->config->service.auth_mode == GB_AUTH_TOKEN)
        return open || check_token(request, err);
    if (!check_not_a_page(exchange, err))
        return false;
    request->principal = (gb_principal){DEV_TENANT, .scopes = GB_SCOPES_ALL};
    return true;
}
