/* The console's files. They are the same for everybody and hold no data, so they take no token. */
#include "base/embed.h"
#include "base/error.h"
#include "worker/fronts/http/route.h"

#include <string.h>

#define HTML "text/html; charset=utf-8"
#define SCRIPT "text/javascript; charset=utf-8"

/* With Trusted Types and no policy for them, the browser turns no string into markup. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'; trusted-types 'none'"

#define FILES(X)                                                                                   \
    X(index, html, HTML)                                                                           \
    X(style, css, "text/css; charset=utf-8")                                                       \
    X(icon, svg, "image/svg+xml")                                                                  \
    X(api, js, SCRIPT)                                                                             \
    X(approvals, js, SCRIPT)                                                                       \
    X(charts, js, SCRIPT)                                                                          \
    X(dom, js, SCRIPT)                                                                             \
    X(format, js, SCRIPT)                                                                          \
    X(main, js, SCRIPT)                                                                            \
    X(overview, js, SCRIPT)                                                                        \
    X(parts, js, SCRIPT)                                                                           \
    X(runs, js, SCRIPT)                                                                            \
    X(storage, js, SCRIPT)                                                                         \
    X(timeline, js, SCRIPT)

#define EMBED(stem, suffix, type) GB_EMBED(gb_console_##stem, WRITTEN #stem "." #suffix);
FILES(EMBED)

#define ENTRY(stem, suffix, type) {#stem "." #suffix, type, gb_console_##stem},
static const struct {
    const char *name, *type, *text;
} files[] = {FILES(ENTRY)};

static bool serve(gb_http_request *request, gb_error *err)
{
    const char *name = request->parameters[0];
    size_t i = name ? 1 : 0; /* the page has one address, on which its links depend */
    while (name && i < GB_COUNT(files) && strcmp(files[i].name, name) != 0)
        i++;
    if (i == GB_COUNT(files))
        return GB_FAIL(err, GB_NOT_FOUND, "the console has no such file: open /console");
    gb_buffer body = {0};
    gb_buffer_append_text(&body, files[i].text);
    gb_reply_bytes(request, files[i].type, &body);
    gb_reply_header(request, "Content-Security-Policy", POLICY);
    gb_reply_header(request, "Cross-Origin-Opener-Policy", "same-origin");
    gb_reply_header(request, "Cross-Origin-Resource-Policy", "same-origin");
    gb_reply_header(request, "Referrer-Policy", "no-referrer");
    return true;
}

const gb_route gb_routes_console[] = {
    {"GET", "/console", "getConsole", "The web console, which then asks for a token.", .open = true,
     .reply_type = HTML, .handle = serve},
    {"GET", "/console/{file}", "getConsoleFile", "One of the console's scripts, styles and images.",
     .open = true, .reply_type = "*/*", .handle = serve},
    {0},
};
