/* Making runs, and looking at them. */
#include "base/clock.h"
#include "base/error.h"
#include "config/grants.h"
#include "ports/values.h"
#include "worker/egress/consent.h"
#include "worker/http/route.h"
#include "worker/page.h"

#include <string.h>

#define LABEL_NAME_MAX 63
#define YEAR_SECONDS (366 * 24 * 3600)

static bool check_label_names(const gb_config *config, const json_t *labels, gb_error *err)
{
    (void)config;
    json_t *object = (json_t *)labels; /* jansson has no iterator over a constant */
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *name = json_object_iter_key(at);
        if (!*name || strlen(name) > LABEL_NAME_MAX || strchr(name, '='))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "a label's name must be 1 to %d bytes long, with no \"=\"",
                           LABEL_NAME_MAX);
    }
    return true;
}

static const char *const loss_choices[] = {"recreate", "fail", NULL};

static const gb_field limit_fields[] = {
    {"cpu_millicores", GB_INTEGER, .optional = true},
    {"memory_bytes", GB_INTEGER, .optional = true},
    {"pids_max", GB_INTEGER, .optional = true},
    {"workspace_bytes", GB_INTEGER, .optional = true},
    {"inodes_max", GB_INTEGER, .optional = true},
    {"wall_clock_seconds", GB_INTEGER, .about = "For each command.", .optional = true},
    {0},
};

static const gb_field create_fields[] = {
    {"image", GB_STRING, .about = "The name of an installed image.", .optional = true, .minimum = 1,
     .maximum = GB_IMAGE_NAME_MAX},
    {"limits", GB_OBJECT, .about = "Each up to the operator's ceiling.", .optional = true,
     .members = limit_fields},
    {"deadline_seconds", GB_INTEGER, .about = "The run expires this long from now.",
     .optional = true, .minimum = 1, .maximum = YEAR_SECONDS},
    {"lease_seconds", GB_INTEGER, .about = "The lease lapses after this long with no call.",
     .optional = true, .minimum = 1, .maximum = 86400},
    {"labels", GB_OBJECT, .about = "For finding the run again.", .example = "{\"job\": \"42\"}",
     .optional = true, .maximum = 32,
     .element = &(const gb_field){.type = GB_STRING, .maximum = 256}, .check = check_label_names},
    {"on_workspace_loss", GB_STRING, .about = "What a call does when the sandbox has gone.",
     .optional = true, .choices = loss_choices},
    {"approve", GB_ARRAY, .about = "Classes approved for the whole run. Needs the approve scope.",
     .example = "[\"sandbox_network\"]", .optional = true, .maximum = GB_GRANT_CLASSES,
     .element = &(const gb_field){.type = GB_STRING, .choices = gb_grant_class_names}},
    {0},
};

static bool choose_limits(const gb_config *config, const json_t *asked, gb_limits *limits,
                          gb_error *err)
{
    for (const gb_limit_field *field = gb_limit_fields; field < gb_limit_fields + GB_LIMIT_COUNT;
         field++)
        gb_limit_set(
            limits, field,
            gb_member_number(asked, field->name, gb_limit_get(&config->sandbox.limits, field)));
    return gb_limits_check(limits, &config->sandbox.ceilings, err);
}

static bool create(gb_http_request *request, gb_error *err)
{
    gb_worker *worker = request->worker;
    const json_t *body = request->body;
    const char *on_loss = gb_member_text(body, "on_workspace_loss");
    int64_t deadline_ms = (int64_t)gb_member_number(body, "deadline_seconds", 0) * 1000;
    gb_run run = {
        .fail_on_loss = on_loss && strcmp(on_loss, "fail") == 0,
        .created_at_ms = gb_wall_ms(),
        .lease_seconds =
            (int64_t)gb_member_number(body, "lease_seconds", worker->config->worker.lease_seconds),
    };
    run.deadline_at_ms = deadline_ms ? run.created_at_ms + deadline_ms : 0;
    GB_SET_STRING(run.tenant_id, request->principal.tenant_id);
    json_t *created = NULL;
    unsigned approved;
    return gb_consent_read_classes(&request->principal, json_object_get(body, "approve"), &approved,
                                   err) &&
           choose_limits(worker->config, json_object_get(body, "limits"), &run.limits, err) &&
           gb_run_choose_image(worker, gb_member_text(body, "image"), &run, err) &&
           gb_run_create(worker, &run, json_object_get(body, "labels"), err) &&
           gb_consent_approve_run(worker, &request->principal, &run, approved, err) &&
           gb_run_describe(worker->db, NULL, run.id, &created, err) &&
           gb_reply_json(request, created);
}

static bool show(gb_http_request *request, gb_error *err)
{
    json_t *run = NULL;
    return gb_run_describe(request->worker->db, gb_principal_sees(&request->principal),
                           request->parameters[0], &run, err) &&
           gb_reply_json(request, run);
}

static const gb_field list_query[] = {
    {"state", GB_STRING, .about = "States, with commas between.", .optional = true},
    {"label", GB_ARRAY, .about = "NAME=VALUE. A run must have each one given.", .optional = true,
     .maximum = 8, .element = &(const gb_field){.type = GB_STRING}},
    {"tenant", GB_STRING, .optional = true},
    GB_PAGE_QUERY_FIELDS,
    {0},
};

static const gb_field list_fields[] = {
    {"runs", GB_ARRAY, .about = "Newest first.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = gb_run_fields}},
    GB_PAGE_CURSOR_FIELD,
    {0},
};

/* The SQL gets this file's own names of the states, and none of the caller's text. */
static bool filter_states(gb_page *page, const char *states, gb_error *err)
{
    if (!states)
        return true;
    GB_AUTO_FREE char *copy = gb_copy_string(states);
    unsigned wanted = 0;
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        size_t i = 0;
        while (gb_run_state_names[i] && strcmp(gb_run_state_names[i], name) != 0)
            i++;
        if (!gb_run_state_names[i])
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "state takes active, suspended, finished, cancelled and expired, with "
                           "commas between");
        wanted |= 1U << i;
    }
    gb_buffer_append_text(&page->conditions, " AND state IN (''");
    for (size_t i = 0; gb_run_state_names[i]; i++)
        if (wanted & 1U << i)
            gb_buffer_printf(&page->conditions, ", '%s'", gb_run_state_names[i]);
    gb_buffer_append_text(&page->conditions, ")");
    return true;
}

static bool list(gb_http_request *request, gb_error *err)
{
    GB_AUTO_PAGE page = {"runs", "SELECT " GB_RUN_COLUMNS " FROM runs", "run_id",
                         .describe = gb_run_describe_row};
    gb_page_where(&page, "tenant_id = ?", gb_principal_sees(&request->principal));
    gb_page_where(&page, "tenant_id = ?", gb_member_text(request->query, "tenant"));
    const json_t *labels = json_object_get(request->query, "label");
    for (size_t i = 0; i < json_array_size(labels); i++) {
        const char *label = json_string_value(json_array_get(labels, i));
        if (!strchr(label, '='))
            return GB_FAIL(err, GB_BAD_REQUEST, "label must be NAME=VALUE");
        gb_page_where(&page, "run_id IN (SELECT run_id FROM run_labels WHERE label = ?)", label);
    }
    json_t *reply = NULL;
    return filter_states(&page, gb_member_text(request->query, "state"), err) &&
           gb_page_fetch(&page, request->worker->db, request->query, &reply, err) &&
           gb_reply_json(request, reply);
}

const gb_route gb_routes_runs[] = {
    {"POST", "/v1/runs", "createRun", "Starts a run. It gets a sandbox when it first needs one.",
     GB_SCOPE_SANDBOX_EXECUTE, .body = create_fields, .status = 201, .reply = gb_run_fields,
     .handle = create},
    {"GET", "/v1/runs", "listRuns", "Lists the tenant's runs, or all of them for an operator.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .query = list_query, .reply = list_fields,
     .handle = list},
    {"GET", "/v1/runs/{run}", "getRun", "Shows a run, without renewing its lease.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .reply = gb_run_fields, .handle = show},
    {0},
};
