#include "worker/egress/broker/mirror.h"

#include "base/text.h"
#include "egress/own_server.h"
#include "worker/egress/url.h"

#include <stdio.h>
#include <string.h>

#define HTTP_PORT 80
#define HTTPS_PORT 443

static void add_view(gb_mirror_views *views, const gb_mirror *mirror, uint16_t port, bool tls)
{
    views->items = gb_resize(views->items, views->count + 1, sizeof *views->items);
    gb_mirror_view *view = &views->items[views->count++];
    view->mirror = *mirror;
    int length =
        snprintf(view->origin, sizeof view->origin, "http%s://%s", tls ? "s" : "", mirror->host);
    if (port != (tls ? HTTPS_PORT : HTTP_PORT))
        snprintf(view->origin + length, sizeof view->origin - (size_t)length, ":%u", port);
}

static uint16_t best_port(const gb_destination_list *mirrored, const char *host)
{
    uint16_t port = 0;
    for (size_t i = 0; i < mirrored->count && port != HTTPS_PORT; i++)
        if (strcmp(mirrored->items[i].host, host) == 0)
            port = mirrored->items[i].port;
    return port;
}

gb_mirror_views gb_mirror_views_for(const gb_mirrors *mirrors, const gb_destination_list *mirrored,
                                    const char *host, uint16_t port, bool tls)
{
    gb_mirror_views views = {0};
    for (size_t i = 0; i < mirrors->count; i++)
        if (strcmp(mirrors->items[i].host, host) == 0)
            add_view(&views, &mirrors->items[i], port, tls);
    for (size_t i = 0; views.count && i < mirrors->count; i++) {
        uint16_t other = best_port(mirrored, mirrors->items[i].host);
        if (other && strcmp(mirrors->items[i].host, host) != 0)
            add_view(&views, &mirrors->items[i], other, other != HTTP_PORT);
    }
    return views;
}

gb_reason gb_mirror_connect(gb_uplink *uplink, gb_resolver *resolver, const gb_mirror *mirror,
                            const gb_cancel *cancel, gb_egress_decision *decision, int *socket)
{
    gb_destination only = {.port = mirror->port};
    GB_SET_STRING(only.host, mirror->server);
    gb_reason reason = gb_uplink_connect(uplink, (gb_rule){.allowed = {&only, 1}}, only.host,
                                         only.port, cancel, decision, socket);
    if (reason != GB_REASON_PRIVATE_ADDRESS && reason != GB_REASON_IP_LITERAL)
        return reason;
    gb_route route;
    size_t chosen;
    reason = gb_own_server_find(resolver, only.host, only.port, cancel, decision, &route);
    if (reason != GB_REASON_ALLOWED)
        return reason;
    *socket = gb_dial(&route, cancel, &chosen);
    if (*socket < 0)
        return GB_REASON_CONNECT_FAILED;
    gb_address_text(&route.addresses[chosen], decision->address);
    return GB_REASON_ALLOWED;
}

bool gb_mirror_takes_field(const char *name)
{
    static const char *const taken[] = {
        "Accept",   "Cache-Control", "If-Modified-Since", "If-None-Match",
        "If-Range", "Range",         "User-Agent",
    };
    for (size_t i = 0; i < GB_COUNT(taken); i++)
        if (strcasecmp(taken[i], name) == 0)
            return true;
    return false;
}

/* Some writers of JSON escape each slash. */
static char *as_directory(const char *prefix, const char *url, const char *slash)
{
    gb_buffer text = {0};
    gb_buffer_append_text(&text, prefix);
    for (; *url; url++)
        gb_buffer_append(&text, *url == '/' ? slash : url, *url == '/' ? strlen(slash) : 1);
    gb_buffer_append_text(&text, slash);
    return gb_buffer_take(&text);
}

static void add_pair(gb_strings *pairs, const char *prefix, const char *from, const char *to,
                     const char *slash)
{
    gb_strings_adopt(pairs, as_directory(prefix, from, slash));
    gb_strings_adopt(pairs, as_directory(prefix, to, slash));
}

void gb_mirror_add_links(const gb_mirror_views *views, gb_strings *replacements)
{
    const gb_mirror *own = &views->items[0].mirror;
    for (const gb_mirror_view *view = views->items; view < views->items + views->count; view++) {
        const gb_mirror *mirror = &view->mirror;
        add_pair(replacements, "", mirror->url, view->origin, "/");
        add_pair(replacements, "", mirror->url, view->origin, "\\/");
        if (strcmp(mirror->server, own->server) == 0 && mirror->port == own->port)
            add_pair(replacements, "href=\"", mirror->url + mirror->path_at, view->origin, "/");
    }
}

static const char *target_of(const gb_url *url)
{
    const char *path = strchr(url->text + strlen("https://"), '/');
    return path ? path : "/";
}

/* What follows `base` in `url`, or NULL if it is not within. */
static const char *rest_within(const char *base, const gb_url *url)
{
    GB_AUTO_URL parsed = {0};
    gb_error malformed;
    if (!gb_url_read(NULL, base, &parsed, &malformed) || !gb_url_same_origin(&parsed, url))
        return NULL;
    const char *path = strcmp(target_of(&parsed), "/") == 0 ? "" : target_of(&parsed);
    const char *target = target_of(url);
    return gb_starts_with(target, path) && strchr("/?", target[strlen(path)])
               ? target + strlen(path)
               : NULL;
}

char *gb_mirror_redirect(const gb_mirror_views *views, const char *url, const char *location)
{
    GB_AUTO_URL base = {0};
    GB_AUTO_URL next = {0};
    gb_error malformed;
    if (!gb_url_read(NULL, url, &base, &malformed) ||
        !gb_url_read(&base, location, &next, &malformed))
        return NULL;
    for (const gb_mirror_view *view = views->items; view < views->items + views->count; view++) {
        const char *rest = rest_within(view->mirror.url, &next);
        if (!rest)
            rest = rest_within(view->origin, &next);
        if (rest)
            return gb_format("%s%s", view->origin, rest);
    }
    return NULL;
}
