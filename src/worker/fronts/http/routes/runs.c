/* Making runs, and looking at them. */
#include "worker/operations/runs.h"
#include "worker/common/page.h"
#include "worker/fronts/http/route.h"

static bool create(gb_http_request *request, gb_error *err)
{
    GB_DB_FOR(request->principal.tenant_id);
    gb_run run;
    json_t *created = NULL;
    return gb_run_start(request->worker, &request->principal, request->body,
                        gb_http_header(request, GB_IDEMPOTENCY_HEADER), &run, err) &&
           gb_run_describe_new(request->worker->db, &run, &created, err) &&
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

static bool list(gb_http_request *request, gb_error *err)
{
    json_t *reply = NULL;
    return gb_runs_list(request->worker->db, gb_principal_sees(&request->principal), request->query,
                        &reply, err) &&
           gb_reply_json(request, reply);
}

const gb_route gb_routes_runs[] = {
    {"POST", "/v1/runs", "createRun", "Starts a run. It gets a sandbox when it first needs one.",
     GB_SCOPE_SANDBOX_EXECUTE, .body = gb_run_settings_fields, .status = 201,
     .reply = gb_run_fields, .handle = create},
    {"GET", "/v1/runs", "listRuns", "Lists the tenant's runs, or all of them for an operator.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .query = list_query, .reply = list_fields,
     .handle = list},
    {"GET", "/v1/runs/{run}", "getRun", "Shows a run, without renewing its lease.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .reply = gb_run_fields, .handle = show},
    {0},
};
