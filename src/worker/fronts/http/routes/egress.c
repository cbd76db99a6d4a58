/* Reading the record of egress decisions, and asking what a decision would be. */
#include "base/error.h"
#include "config/grants.h"
#include "egress/names.h"
#include "worker/egress/boundary.h"
#include "worker/egress/journal.h"
#include "worker/fronts/http/route.h"

#include <string.h>

static const char *const outcomes[] = {"allowed", "refused", NULL};

/* The route of one run starts at the third row. */
static const gb_field query_fields[] = {
    {"run", GB_STRING, .optional = true},
    {"tenant", GB_STRING, .optional = true},
    {"call", GB_STRING, .optional = true},
    {"host", GB_STRING, .about = "One name, in any case.", .optional = true},
    {"outcome", GB_STRING, .optional = true, .choices = outcomes},
    {"since", GB_STRING, .about = "From this time: RFC 3339, a date, or an age such as 2h.",
     .optional = true},
    {"until", GB_STRING, .about = "Before this time.", .optional = true},
    GB_PAGE_QUERY_FIELDS,
    {0},
};

static const gb_field list_fields[] = {
    {"decisions", GB_ARRAY, .about = "Newest first.", .element = &gb_decision_field},
    GB_PAGE_CURSOR_FIELD,
    {0},
};

static bool list(gb_http_request *request, const char *run_id, gb_error *err)
{
    const json_t *query = request->query;
    const char *host = gb_member_text(query, "host"), *call_id = gb_member_text(query, "call");
    const char *outcome = gb_member_text(query, "outcome");
    char canonical[GB_HOST_SIZE];
    if (host) {
        gb_host_read(host, strlen(host), canonical);
        host = canonical;
    }
    GB_AUTO_PAGE page = gb_journal_page();
    gb_page_of_tenant(&page, gb_principal_sees(&request->principal),
                      gb_member_text(query, "tenant"));
    gb_page_where(&page, "call_id = ?", call_id);
    gb_page_use_index(&page, (gb_page_index){"call_id", .choices = {call_id}});
    gb_page_where(&page, "outcome = ?", outcome);
    if (run_id || !page.tenant_id)
        gb_page_use_index(&page,
                          (gb_page_index){"outcome", {outcome}, "run_id", .prefix_value = run_id});
    gb_page_of_run(&page, run_id);
    gb_page_where(&page, "host = ?", host);
    if (!page.tenant_id)
        gb_page_use_index(&page, (gb_page_index){"host", .choices = {host}});
    json_t *reply = NULL;
    return gb_page_of_times(&page, query, gb_journal_id_at, err) &&
           gb_page_fetch(&page, request->worker->db, query, &reply, err) &&
           gb_reply_json(request, reply);
}

static bool list_all(gb_http_request *request, gb_error *err)
{
    return list(request, gb_member_text(request->query, "run"), err);
}

static bool list_of_run(gb_http_request *request, gb_error *err)
{
    gb_run run;
    return gb_run_find(request->worker->db, gb_principal_sees(&request->principal),
                       request->parameters[0], &run, err) &&
           list(request, run.id, err);
}

static const gb_field check_query[] = {
    {"tenant", GB_STRING, .about = "Whose sandbox, if not the caller's.", .optional = true},
    {"host", .type = GB_STRING},
    {"port", GB_INTEGER, .minimum = 1, .maximum = UINT16_MAX},
    {0},
};

static const gb_field class_fields[] = {
    {"class", GB_STRING, .choices = gb_grant_class_names},
    {"policy", GB_STRING, .choices = gb_permission_names},
    {"outcome", GB_STRING, .about = "Once the policy has said yes.", .choices = outcomes},
    {"reason", .type = GB_STRING},
    {"explanation", .type = GB_STRING},
    {"address", GB_STRING, .nullable = true},
    {0},
};

static const gb_field check_fields[] = {
    {"host", .type = GB_STRING},
    {"port", .type = GB_INTEGER},
    {"reachable", GB_BOOLEAN, .about = "Under some class, if need be with an approval."},
    {"classes", GB_ARRAY, .element = &(const gb_field){.type = GB_OBJECT, .members = class_fields}},
    {0},
};

static bool check(gb_http_request *request, gb_error *err)
{
    (void)err;
    const char *tenant_id = gb_member_text(request->query, "tenant");
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(
        request->worker->boundary, tenant_id ? tenant_id : request->principal.tenant_id);
    gb_egress_config settings = tenant.egress;
    settings.mirrors = tenant.mirrors;
    uint16_t port = (uint16_t)gb_member_number(request->query, "port", 0);
    return gb_reply_json(
        request, gb_grants_explain(&settings, gb_member_text(request->query, "host"), port));
}

const gb_route gb_routes_egress[] = {
    {"GET", "/v1/runs/{run}/egress", "listRunEgress", "Lists what a run tried to connect to.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .query = query_fields + 2, .reply = list_fields,
     .handle = list_of_run},
    {"GET", "/v1/egress", "listEgress", "Lists what any run tried to connect to.",
     GB_SCOPE_OPERATOR, .query = query_fields, .reply = list_fields, .handle = list_all},
    {"GET", "/v1/egress/check", "checkEgress",
     "Explains what a new sandbox would be told, without connecting.", GB_SCOPE_OPERATOR,
     .query = check_query, .reply = check_fields, .handle = check},
    {0},
};
