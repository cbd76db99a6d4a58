#include "cli/console_relay.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/json.h"
#include "base/secret.h"

#include <fnmatch.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <string.h>

#define SECRET_BYTES 32
#define CONNECTIONS_MAX 64U
#define IDLE_SECONDS 30U
#define REQUEST_SECONDS 90L
#define REPLY_BYTES_MAX (16 * 1024 * 1024)
#define PATH_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789/.-"

struct gb_console_relay {
    const gb_endpoint *server;
    struct MHD_Daemon *daemon;
    atomic_uint port;
    atomic_bool stopping;
    char secret[2 * SECRET_BYTES + 1];
};

/* Nothing here runs a command, or reads a file or an artifact. */
static const struct {
    const char *method, *path;
    bool open;
} routes[] = {
    {"GET", "/console", true},
    {"GET", "/console/*", true},
    {"GET", "/metrics", false},
    {"GET", "/v1/tenant", false},
    {"GET", "/v1/executors", false},
    {"GET", "/v1/usage", false},
    {"GET", "/v1/audit", false},
    {"GET", "/v1/runs", false},
    {"GET", "/v1/runs/*/timeline", false},
    {"POST", "/v1/runs/*/interrupt", false},
    {"POST", "/v1/runs/*/cancel", false},
    {"GET", "/v1/approvals", false},
    {"POST", "/v1/approvals/*/approve", false},
    {"POST", "/v1/approvals/*/deny", false},
    {"GET", "/v1/artifacts", false},
    {"GET", "/v1/snapshots", false},
};

static const char *const passed_headers[] = {
    "Content-Type",    "Content-Security-Policy",    "X-Content-Type-Options",      "Cache-Control",
    "Referrer-Policy", "Cross-Origin-Opener-Policy", "Cross-Origin-Resource-Policy"};

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* Another port of this host is another origin, and a name that was rebound shows in Host. */
static bool check_origin(const gb_console_relay *relay, struct MHD_Connection *connection,
                         gb_error *err)
{
    GB_AUTO_FREE char *own = gb_format("http://127.0.0.1:%u", relay->port);
    const char *host = header(connection, "Host"), *origin = header(connection, "Origin");
    return (host && strcmp(host, own + strlen("http://")) == 0 &&
            (!origin || strcmp(origin, own) == 0)) ||
           GB_FAIL(err, GB_FORBIDDEN, "only %s/console may use this address", own);
}

static bool check_secret(const gb_console_relay *relay, struct MHD_Connection *connection,
                         gb_error *err)
{
    GB_AUTO_FREE char *wanted = gb_format("Bearer %s", relay->secret);
    const char *given = header(connection, "Authorization");
    return gb_is_secret(given, wanted) ||
           GB_FAIL(err, GB_UNAUTHENTICATED,
                   "open the whole address that \"glovebox console\" printed this time");
}

bool gb_console_relay_passes(const char *method, const char *target, bool *needs_secret)
{
    GB_AUTO_FREE char *path = gb_copy_bytes(target, strcspn(target, "?"));
    bool plain = !path[strspn(path, PATH_CHARACTERS)] && !strstr(path, "/.");
    for (size_t i = 0; plain && i < GB_COUNT(routes); i++)
        if (strcmp(routes[i].method, method) == 0 &&
            fnmatch(routes[i].path, path, FNM_PATHNAME) == 0) {
            *needs_secret = !routes[i].open;
            return true;
        }
    return false;
}

static bool check(const gb_console_relay *relay, struct MHD_Connection *connection,
                  const char *method, const char *target, gb_error *err)
{
    bool needs_secret = true;
    if (!gb_console_relay_passes(method, target, &needs_secret))
        return GB_FAIL(err, GB_FORBIDDEN,
                       "only the console's own requests pass here: open /console");
    return check_origin(relay, connection, err) &&
           (!needs_secret || check_secret(relay, connection, err));
}

static size_t collect(const char *data, size_t size, size_t count, void *context)
{
    gb_buffer *body = context;
    if (body->length + size * count > REPLY_BYTES_MAX)
        return 0;
    gb_buffer_append(body, data, size * count);
    return size * count;
}

static int is_stopping(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return ((gb_console_relay *)context)->stopping;
}

static struct MHD_Response *new_response(gb_buffer *body)
{
    size_t size = body->length;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, gb_buffer_take(body), MHD_RESPMEM_MUST_FREE);
    if (!response)
        abort(); /* out of memory */
    return response;
}

/* None of the browser's headers goes on. NULL after a failure. */
static struct MHD_Response *pass_on(gb_console_relay *relay, const char *method, const char *target,
                                    long *status, gb_error *err)
{
    GB_CLEANUP(gb_endpoint_release) gb_endpoint server;
    gb_endpoint_copy(relay->server, &server);
    GB_AUTO_BUFFER body = {0};
    CURL *handle = curl_easy_init();
    bool ready = handle && gb_endpoint_apply(&server, target, handle) &&
                 !curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, collect) &&
                 !curl_easy_setopt(handle, CURLOPT_WRITEDATA, &body) &&
                 !curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, is_stopping) &&
                 !curl_easy_setopt(handle, CURLOPT_XFERINFODATA, relay) &&
                 !curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L) &&
                 !curl_easy_setopt(handle, CURLOPT_TIMEOUT, REQUEST_SECONDS) &&
                 (strcmp(method, "POST") != 0 || !curl_easy_setopt(handle, CURLOPT_POSTFIELDS, ""));
    CURLcode code = ready ? curl_easy_perform(handle) : CURLE_FAILED_INIT;
    struct MHD_Response *response = code == CURLE_OK ? new_response(&body) : NULL;
    if (response)
        curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, status);
    else
        gb_endpoint_fail(&server, handle, code, "", err);
    struct curl_header *found;
    for (size_t i = 0; response && i < GB_COUNT(passed_headers); i++)
        if (curl_easy_header(handle, passed_headers[i], 0, CURLH_HEADER, -1, &found) == CURLHE_OK)
            MHD_add_response_header(response, passed_headers[i], found->value);
    curl_easy_cleanup(handle);
    return response;
}

static struct MHD_Response *refuse(const gb_error *err, long *status)
{
    *status = err->status == GB_UNAUTHENTICATED ? MHD_HTTP_UNAUTHORIZED
              : err->status == GB_FORBIDDEN     ? MHD_HTTP_FORBIDDEN
                                                : MHD_HTTP_BAD_GATEWAY;
    json_auto_t *failure = json_pack("{s:{s:s, s:o}}", "error", "code", gb_status_name(err->status),
                                     "message", gb_json_text(err->message, strlen(err->message)));
    gb_buffer body = {0};
    gb_json_append(&body, failure);
    struct MHD_Response *response = new_response(&body);
    MHD_add_response_header(response, "Content-Type", "application/json");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    return response;
}

/* Keeps the target as it was sent, with its query. */
static void *on_target(void *context, const char *target, struct MHD_Connection *connection)
{
    (void)context, (void)connection;
    return gb_copy_string(target ? target : "");
}

static void on_completed(void *context, struct MHD_Connection *connection, void **target,
                         enum MHD_RequestTerminationCode how)
{
    (void)context, (void)connection, (void)how;
    free(GB_TAKE(*target));
}

/* No request has a body that counts, so each is answered at its head, which ends its connection. */
static enum MHD_Result
on_request(void *context, struct MHD_Connection *connection, const char *url, const char *method,
           const char *version, const char *data,
           size_t *size, /* NOLINT(readability-non-const-parameter): the type is the library's. */
           void **target)
{
    (void)url, (void)version, (void)data, (void)size;
    gb_error err;
    long status = 0;
    struct MHD_Response *response = check(context, connection, method, *target, &err)
                                        ? pass_on(context, method, *target, &status, &err)
                                        : NULL;
    if (!response)
        response = refuse(&err, &status);
    enum MHD_Result queued = MHD_queue_response(connection, (unsigned)status, response);
    MHD_destroy_response(response);
    return queued;
}

bool gb_console_relay_start(const gb_endpoint *server, uint16_t port, gb_console_relay **relay,
                            gb_error *err)
{
    GB_AUTO(gb_console_relay) *made = gb_alloc(sizeof *made);
    made->server = server;
    unsigned char bits[SECRET_BYTES];
    gb_random(bits, sizeof bits);
    gb_hex(bits, sizeof bits, made->secret);
    struct sockaddr_in address = {AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    // clang-format off
    made->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, port,
        NULL, NULL, on_request, made,
        MHD_OPTION_SOCK_ADDR, &address,
        MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
        MHD_OPTION_END);
    // clang-format on
    if (!made->daemon)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "cannot listen on 127.0.0.1:%u: leave --port out to get a free port", port);
    made->port = MHD_get_daemon_info(made->daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
    *relay = GB_TAKE(made);
    return true;
}

char *gb_console_relay_url(const gb_console_relay *relay)
{
    return gb_format("http://127.0.0.1:%u/console#token=%s", relay->port, relay->secret);
}

void gb_console_relay_free(gb_console_relay *relay)
{
    if (relay && relay->daemon) {
        relay->stopping = true;
        MHD_stop_daemon(relay->daemon);
    }
    free(relay);
}
