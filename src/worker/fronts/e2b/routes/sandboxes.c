/* Making sandboxes, finding them, and the steps of their life. */
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"
#include "worker/common/times.h"
#include "worker/fronts/e2b/parse.h"
#include "worker/fronts/e2b/replies.h"
#include "worker/operations/templates/origin.h"

#include <inttypes.h>
#include <string.h>

/* Clients choose their features by it. */
#define ENVD_VERSION "0.6.4"
#define USUAL_SECONDS 300
#define METADATA_BYTES_MAX 8192
#define BATCH 100
#define BATCHES_MAX 20
#define MIB (1024 * 1024)

#define TIMEOUT_FIELD(is_optional)                                                                 \
    {                                                                                              \
        "timeout", GB_INTEGER, .optional = (is_optional), .maximum = 366 * 24 * 3600               \
    }
#define MEMORY_FIELD                                                                               \
    {                                                                                              \
        "memory", GB_BOOLEAN, .optional = true                                                     \
    }
#define SIZE_FIELDS                                                                                \
    {"cpuCount", GB_INTEGER, .optional = true, .minimum = 1, .maximum = 1024},                     \
    {                                                                                              \
        "memoryMB", GB_INTEGER, .optional = true, .minimum = 1, .maximum = 1 << 24                 \
    }

static const gb_field text_element = {.type = GB_STRING};

static bool is_unless_false(const json_t *object, const char *name)
{
    return !json_is_false(json_object_get(object, name));
}

static bool is_empty(const json_t *value)
{
    return json_is_null(value) ||
           (!json_is_boolean(value) && !json_is_number(value) && !json_string_length(value) &&
            !json_array_size(value) && !json_object_size(value));
}

static bool denies_all(const json_t *network)
{
    const json_t *denied = json_object_get(network, "denyOut");
    for (size_t i = 0; i < json_array_size(denied); i++) {
        const char *range = gb_json_string(json_array_get(denied, i));
        if (range && strcmp(range, "0.0.0.0/0") == 0)
            return true;
    }
    return false;
}

/* Any member may be a restriction, so one that is not known is refused too. */
static bool check_network(const gb_config *config, const json_t *network, gb_error *err)
{
    (void)config;
    json_t *object = (json_t *)network; /* jansson has no iterator over a constant */
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (!is_empty(value) && !(strcmp(name, "denyOut") == 0 && denies_all(network)) &&
            !(strcmp(name, "allowPublicTraffic") == 0 && json_is_true(value)))
            return GB_FAIL(
                err, GB_BAD_REQUEST,
                "Glovebox cannot enforce network.%.100s: a sandbox reaches either the "
                "operator's lists or nothing, and its ports are open to whoever has its id",
                name);
    }
    return true;
}

static bool refuse_volumes(const gb_config *config, const json_t *value, gb_error *err)
{
    (void)config;
    return is_empty(value) || GB_FAIL(err, GB_BAD_REQUEST, "Glovebox does not serve volumeMounts");
}

static bool refuse_iam(const gb_config *config, const json_t *value, gb_error *err)
{
    (void)config;
    return is_empty(value) || GB_FAIL(err, GB_BAD_REQUEST, "Glovebox does not serve iam");
}

static bool check_metadata(const gb_config *config, const json_t *metadata, gb_error *err)
{
    (void)config;
    return json_dumpb(metadata, NULL, 0, JSON_COMPACT) <= METADATA_BYTES_MAX ||
           GB_FAIL(err, GB_BAD_REQUEST, "metadata may take %d bytes as JSON", METADATA_BYTES_MAX);
}

static bool check_retention(const gb_config *config, const json_t *seconds, gb_error *err)
{
    json_int_t kept = (json_int_t)config->worker.suspended_days * GB_DAY_MS / 1000;
    return json_integer_value(seconds) == kept ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "Glovebox cannot enforce pausedRetentionSeconds: it keeps every paused sandbox "
                   "for %" JSON_INTEGER_FORMAT " seconds, which is runs.suspended_days",
                   kept);
}

static const gb_field create_fields[] = {
    {"templateID", GB_STRING, .minimum = 1, .maximum = 2 * GB_IMAGE_NAME_MAX},
    TIMEOUT_FIELD(true),
    {"metadata", GB_OBJECT, .optional = true, .element = &text_element, .check = check_metadata},
    {"envVars", GB_OBJECT, .optional = true, .element = &text_element},
    {"allow_internet_access", GB_BOOLEAN, .optional = true},
    {"network", GB_OBJECT, .optional = true, .check = check_network},
    {"autoPause", GB_BOOLEAN, .optional = true},
    {"autoPauseMemory", GB_BOOLEAN, .optional = true},
    {"autoResume", GB_OBJECT, .optional = true,
     .members = (const gb_field[]){{"enabled", .type = GB_BOOLEAN}, {0}}},
    SIZE_FIELDS,
    {"pausedRetentionSeconds", GB_INTEGER, .optional = true, .check = check_retention},
    {"volumeMounts", GB_ARRAY, .optional = true, .check = refuse_volumes},
    {"iam", GB_OBJECT, .optional = true, .check = refuse_iam},
    {0},
};

/* Without one, a client would name a sandbox's ports under the hosted service's domain. */
static json_t *domain_of(const gb_ingress_config *ingress)
{
    if (!ingress->listen)
        return json_string("ingress-is-off.invalid");
    return ingress->public_port == (ingress->https ? 443 : 80)
               ? json_string(ingress->domain)
               : json_sprintf("%s:%" PRIu64, ingress->domain, ingress->public_port);
}

static json_t *identify(const gb_http_request *request, const gb_e2b_sandbox *sandbox)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:o}", "sandboxID", sandbox->id, "templateID",
                     gb_member_text(sandbox->settings, "template"), "clientID", "glovebox",
                     "envdVersion", ENVD_VERSION, "domain",
                     domain_of(&request->worker->config->ingress));
}

static json_t *hand_over(const gb_http_request *request, const gb_e2b_sandbox *sandbox)
{
    json_t *described = identify(request, sandbox);
    json_object_update_new(described,
                           json_pack("{s:s, s:s}", "envdAccessToken", sandbox->access_token,
                                     "trafficAccessToken", sandbox->traffic_token));
    return described;
}

static const char *state_name(const gb_e2b_sandbox *sandbox)
{
    return sandbox->state == GB_E2B_RUNNING ? "running" : "paused";
}

static json_t *describe(const gb_http_request *request, const gb_e2b_sandbox *sandbox)
{
    const json_t *settings = sandbox->settings;
    int64_t kept_ms = (int64_t)request->worker->config->worker.suspended_days * GB_DAY_MS;
    bool is_paused = sandbox->state == GB_E2B_PAUSED;
    json_t *described = identify(request, sandbox);
    // clang-format off
    json_object_update_new(described, json_pack(
        "{s:o, s:o, s:I, s:I, s:I, s:s, s:O, s:b, s:{s:b, s:s}, s:I, s:o, s:[]}",
        "startedAt", gb_json_time(sandbox->started_at_ms),
        "endAt", gb_json_time(sandbox->ends_at_ms ? sandbox->ends_at_ms : sandbox->changed_at_ms),
        "cpuCount", (json_int_t)(sandbox->cpu_millicores + 999) / 1000,
        "memoryMB", (json_int_t)sandbox->memory_bytes / MIB,
        "diskSizeMB", (json_int_t)sandbox->workspace_bytes / MIB,
        "state", state_name(sandbox), "metadata", json_object_get(settings, "metadata"),
        "allowInternetAccess", gb_member_flag(settings, "internet"),
        "lifecycle", "autoResume", gb_member_flag(settings, "auto_resume"),
                     "onTimeout", gb_member_flag(settings, "auto_pause") ? "pause" : "kill",
        "pausedRetentionSeconds", (json_int_t)kept_ms / 1000,
        "expiresAt", gb_json_time(is_paused ? sandbox->changed_at_ms + kept_ms : 0),
        "volumeMounts"));
    // clang-format on
    return described;
}

static json_t *read_settings(const json_t *body, json_t *defaults)
{
    json_t *metadata = json_object_get(body, "metadata");
    // clang-format off
    return json_pack("{s:s, s:I, s:o, s:b, s:b, s:b, s:b, s:O}",
        "template", gb_member_text(body, "templateID"),
        "timeout", (json_int_t)gb_member_number(body, "timeout", USUAL_SECONDS),
        "metadata", metadata ? json_incref(metadata) : json_object(),
        "internet", is_unless_false(body, "allow_internet_access") &&
                    !denies_all(json_object_get(body, "network")),
        "auto_pause", gb_member_flag(body, "autoPause"),
        "auto_pause_memory", is_unless_false(body, "autoPauseMemory"),
        "auto_resume", gb_member_flag(json_object_get(body, "autoResume"), "enabled"),
        "defaults", defaults);
    // clang-format on
}

static void set_size(const json_t *body, json_t *run)
{
    json_int_t millicores = (json_int_t)gb_member_number(body, "cpuCount", 0) * 1000;
    json_int_t memory_bytes = (json_int_t)gb_member_number(body, "memoryMB", 0) << 20;
    json_t *limits =
        json_pack("{s:o*, s:o*}", "cpu_millicores", millicores ? json_integer(millicores) : NULL,
                  "memory_bytes", memory_bytes ? json_integer(memory_bytes) : NULL);
    json_object_update_missing(limits, json_object_get(run, "limits"));
    json_object_set_new(run, "limits", limits);
}

static bool create(gb_http_request *request, gb_error *err)
{
    json_auto_t *run = json_object(), *defaults = json_object();
    gb_caller caller;
    if (!gb_http_caller(request, &caller, err) ||
        !gb_template_resolve(request->worker, &request->principal,
                             gb_member_text(request->body, "templateID"), false, run, defaults,
                             err))
        return false;
    json_t *env = json_object();
    json_object_update(env, json_object_get(defaults, "env"));
    json_object_update(env, json_object_get(request->body, "envVars"));
    json_object_set_new(run, "env", env);
    set_size(request->body, run);
    json_auto_t *settings = read_settings(request->body, defaults);
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    caller.idempotency_key = gb_http_header(request, GB_IDEMPOTENCY_HEADER);
    if (gb_e2b_create(request->worker, &caller, run, settings, &sandbox, err))
        return gb_reply_json(request, hand_over(request, &sandbox));
    /* These words make a harness wait for room. */
    return err->status == GB_EXECUTION_UNAVAILABLE &&
           GB_WRAP(err, "the maximum number of concurrent sandboxes may have been reached");
}

static bool open_named(gb_http_request *request, gb_e2b_sandbox *sandbox, gb_error *err)
{
    return gb_e2b_open(request->worker, &request->principal, request->parameters[0], sandbox, err);
}

static uint64_t seconds_asked(const gb_http_request *request)
{
    return gb_member_number(request->body, "timeout", USUAL_SECONDS);
}

static bool show(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    return open_named(request, &sandbox, err) &&
           gb_reply_json(request, describe(request, &sandbox));
}

static bool kill_sandbox(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    return open_named(request, &sandbox, err) &&
           gb_e2b_kill(request->worker, &request->principal, &sandbox, err) &&
           gb_e2b_reply_empty(request);
}

static bool set_timeout(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    return open_named(request, &sandbox, err) &&
           gb_e2b_set_timeout(request->worker, &request->principal, &sandbox,
                              seconds_asked(request), err) &&
           gb_e2b_reply_empty(request);
}

static bool pause_sandbox(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    return open_named(request, &sandbox, err) &&
           gb_e2b_pause(request->worker, &request->principal, &sandbox,
                        is_unless_false(request->body, "memory"), err) &&
           gb_e2b_reply_empty(request);
}

static bool check_same_size(const json_t *body, const gb_e2b_sandbox *sandbox, gb_error *err)
{
    uint64_t count = (sandbox->cpu_millicores + 999) / 1000, mib = sandbox->memory_bytes >> 20;
    return (gb_member_number(body, "cpuCount", count) == count &&
            gb_member_number(body, "memoryMB", mib) == mib) ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "Glovebox cannot change a sandbox's cpuCount or memoryMB: create another");
}

static bool connect_to(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    gb_caller caller;
    if (!open_named(request, &sandbox, err) || !check_same_size(request->body, &sandbox, err) ||
        !gb_http_caller(request, &caller, err))
        return false;
    request->status = sandbox.state == GB_E2B_PAUSED ? 201 : 200;
    return gb_e2b_connect(request->worker, &caller, &sandbox, seconds_asked(request),
                          is_unless_false(request->body, "memory"), err) &&
           gb_reply_json(request, hand_over(request, &sandbox));
}

static bool fork_sandbox(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    GB_AUTO_E2B_LIST copies = {0};
    gb_caller caller;
    if (!open_named(request, &sandbox, err) || !gb_http_caller(request, &caller, err) ||
        !gb_e2b_fork(request->worker, &caller, &sandbox,
                     gb_member_number(request->body, "count", 1), seconds_asked(request), &copies,
                     err))
        return false;
    json_t *results = json_array();
    for (size_t i = 0; i < copies.count; i++)
        json_array_append_new(results,
                              json_pack("{s:o}", "sandbox", hand_over(request, &copies.items[i])));
    return gb_reply_json(request, results);
}

static const gb_field list_query[] = {
    {"metadata", GB_STRING, .optional = true},
    {"state", GB_ARRAY, .optional = true, .maximum = 2, .element = &text_element},
    {"template", GB_STRING, .optional = true},
    {"startedAfter", GB_STRING, .optional = true},
    {"order", GB_STRING, .optional = true, .choices = (const char *const[]){"asc", "desc", NULL}},
    {"limit", GB_INTEGER, .optional = true, .minimum = 1, .maximum = BATCH},
    {"nextToken", GB_STRING, .optional = true, .maximum = GB_ID_SIZE - 1},
    {0},
};

typedef struct listing {
    gb_http_request *request;
    json_t *metadata, *found;
    int64_t since_ms;
    char cursor[GB_ID_SIZE]; /* the run of the last one that was dealt with */
    bool is_full, is_complete;
} listing;

static void release_listing(listing *self)
{
    json_decref(self->metadata);
    json_decref(self->found);
}

/* The first version of the route lists only those that run. */
static bool is_in_state(const gb_http_request *request, const gb_e2b_sandbox *sandbox)
{
    const json_t *states = json_object_get(request->query, "state");
    bool is_wanted = !states && (sandbox->state == GB_E2B_RUNNING ||
                                 gb_starts_with(request->route->path, "/v2"));
    for (size_t i = 0; i < json_array_size(states); i++)
        is_wanted |=
            strstr(json_string_value(json_array_get(states, i)), state_name(sandbox)) != NULL;
    return is_wanted && sandbox->state != GB_E2B_ENDED;
}

static bool matches(const listing *self, const gb_e2b_sandbox *sandbox)
{
    const json_t *template = json_object_get(self->request->query, "template");
    const json_t *own = json_object_get(sandbox->settings, "metadata");
    json_t *asked = self->metadata;
    for (void *at = json_object_iter(asked); at; at = json_object_iter_next(asked, at))
        if (!json_equal(json_object_iter_value(at), json_object_get(own, json_object_iter_key(at))))
            return false;
    return is_in_state(self->request, sandbox) && sandbox->started_at_ms >= self->since_ms &&
           (!template || json_equal(template, json_object_get(sandbox->settings, "template")));
}

static bool read_batch(listing *self, gb_error *err)
{
    const gb_http_request *request = self->request;
    const char *order = gb_member_text(request->query, "order");
    GB_AUTO_E2B_LIST batch = {0};
    if (!gb_e2b_read_page(request->worker->db, request->principal.tenant_id, self->cursor,
                          order && strcmp(order, "asc") == 0, BATCH, &batch, err))
        return false;
    for (const gb_e2b_sandbox *one = batch.items; one < batch.items + batch.count; one++) {
        if (matches(self, one)) {
            self->is_full =
                json_array_size(self->found) == gb_member_number(request->query, "limit", BATCH);
            if (self->is_full)
                return true;
            json_array_append_new(self->found, describe(request, one));
        }
        GB_SET_STRING(self->cursor, one->run_id);
    }
    self->is_complete = batch.count < BATCH;
    return true;
}

static bool list(gb_http_request *request, gb_error *err)
{
    GB_CLEANUP(release_listing) listing self = {request, .found = json_array()};
    GB_AUTO_SLOT slot = {0};
    const char *metadata = gb_member_text(request->query, "metadata");
    const char *since = gb_member_text(request->query, "startedAfter");
    const char *cursor = gb_member_text(request->query, "nextToken");
    if (since && !gb_time_parse(since, 0, &self.since_ms))
        return GB_FAIL(err, GB_BAD_REQUEST, "startedAfter must be a time in the form of RFC 3339");
    if (cursor && !(gb_is_id(cursor) && GB_SET_STRING(self.cursor, cursor)))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "nextToken must be the X-Next-Token of the page before");
    if ((metadata && !gb_e2b_parse_metadata(metadata, &self.metadata, err)) ||
        !gb_quotas_take_slot(request->worker->quotas, request->principal.tenant_id, GB_WORK_PAGE,
                             NULL, &slot, err))
        return false;
    for (int i = 0; i < BATCHES_MAX && !self.is_full && !self.is_complete; i++)
        if (!read_batch(&self, err))
            return false;
    gb_reply_json(request, GB_TAKE(self.found));
    if (!self.is_complete)
        gb_reply_header(request, "X-Next-Token", self.cursor);
    return true;
}

static bool check_health(gb_http_request *request, gb_error *err)
{
    return gb_e2b_check_running(gb_e2b_sandbox_of(request), err) && gb_e2b_reply_empty(request);
}

static const gb_field timeout_fields[] = {TIMEOUT_FIELD(false), {0}};
static const gb_field pause_fields[] = {MEMORY_FIELD, {0}};
static const gb_field connect_fields[] = {TIMEOUT_FIELD(true), MEMORY_FIELD, SIZE_FIELDS, {0}};
static const gb_field fork_fields[] = {
    TIMEOUT_FIELD(true), {"count", GB_INTEGER, .optional = true}, {0}};

#define SCOPE .scopes = GB_SCOPE_SANDBOX_EXECUTE

const gb_route gb_e2b_routes_sandboxes[] = {
    {"POST", "/sandboxes", "e2bCreate", SCOPE, .body = create_fields, .status = 201,
     .handle = create},
    {"POST", "/v2/sandboxes", "e2bCreate", SCOPE, .body = create_fields, .status = 201,
     .handle = create},
    {"GET", "/sandboxes", "e2bList", SCOPE, .query = list_query, .handle = list},
    {"GET", "/v2/sandboxes", "e2bList", SCOPE, .query = list_query, .handle = list},
    {"GET", "/sandboxes/{id}", "e2bShow", SCOPE, .handle = show},
    {"DELETE", "/sandboxes/{id}", "e2bKill", SCOPE, .essential = true, .handle = kill_sandbox},
    {"POST", "/sandboxes/{id}/timeout", "e2bTimeout", SCOPE, .body = timeout_fields,
     .handle = set_timeout},
    {"POST", "/sandboxes/{id}/pause", "e2bPause", SCOPE, .body = pause_fields, .essential = true,
     .handle = pause_sandbox},
    {"POST", "/sandboxes/{id}/connect", "e2bResume", SCOPE, .body = connect_fields,
     .handle = connect_to},
    {"POST", "/v2/sandboxes/{id}/connect", "e2bResume", SCOPE, .body = connect_fields,
     .handle = connect_to},
    {"POST", "/sandboxes/{id}/fork", "e2bFork", SCOPE, .body = fork_fields, .status = 201,
     .handle = fork_sandbox},
    {"GET", "/health", "e2bHealth", .credential = GB_E2B_ENVD, .handle = check_health},
    {0},
};
