/* What runs are using now, and what one has done. */
#include "worker/fronts/http/route.h"
#include "worker/operations/timeline.h"
#include "worker/operations/usage.h"

static bool usage(gb_http_request *request, gb_error *err)
{
    const gb_principal *principal = &request->principal;
    GB_DB_FOR(principal->tenant_id);
    GB_AUTO_SLOT slot = {0};
    json_t *reply = NULL;
    return gb_quotas_take_slot(request->worker->quotas, principal->tenant_id, GB_WORK_PAGE, NULL,
                               &slot, err) &&
           gb_usage_list(request->worker, gb_principal_sees(principal), request->query, &reply,
                         err) &&
           gb_reply_json(request, reply);
}

static bool timeline(gb_http_request *request, gb_error *err)
{
    json_t *reply = NULL;
    return gb_timeline_read(request->worker->db, &request->principal, request->parameters[0],
                            request->query, &reply, err) &&
           gb_reply_json(request, reply);
}

const gb_route gb_routes_watching[] = {
    {"GET", "/v1/usage", "listUsage",
     "Shows what the tenant's sandboxes are using now, or all of them for an operator.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .query = gb_usage_query_fields,
     .reply = gb_usage_fields, .handle = usage},
    {"GET", "/v1/runs/{run}/timeline", "getTimeline",
     "Lists a run's calls, connections, approvals, artifacts and snapshots together.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .query = gb_timeline_query_fields,
     .reply = gb_timeline_fields, .handle = timeline},
    {0},
};
