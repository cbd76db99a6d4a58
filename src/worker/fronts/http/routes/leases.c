/* What the holder of a lease can do with it. Each route answers with the run as it then is. */
#include "worker/fronts/http/route.h"
#include "worker/operations/runs.h"

static bool act(gb_http_request *request, gb_run_action action, gb_error *err)
{
    GB_DB_CLIENT(request->principal.tenant_id, action != GB_ACTION_RESUME);
    gb_run_request asked = {action, request->parameters[0],
                            .attach = json_object_get(request->body, "attach")};
    json_t *description = NULL;
    return gb_http_lease_epoch(request, &asked.lease_epoch, err) &&
           gb_run_act(request->worker, &request->principal, &asked, err) &&
           gb_run_describe(request->worker->db, NULL, asked.run_id, &description, err) &&
           gb_reply_json(request, description);
}

static bool heartbeat(gb_http_request *request, gb_error *err)
{
    return act(request, GB_ACTION_HEARTBEAT, err);
}

static bool interrupt(gb_http_request *request, gb_error *err)
{
    return act(request, GB_ACTION_INTERRUPT, err);
}

static bool suspend(gb_http_request *request, gb_error *err)
{
    return act(request, GB_ACTION_SUSPEND, err);
}

static bool resume(gb_http_request *request, gb_error *err)
{
    return act(request, GB_ACTION_RESUME, err);
}

static bool finish(gb_http_request *request, gb_error *err)
{
    return act(request, GB_ACTION_FINISH, err);
}

static bool cancel(gb_http_request *request, gb_error *err)
{
    return act(request, GB_ACTION_CANCEL, err);
}

static const gb_field finish_fields[] = {
    {"attach", GB_ARRAY, .about = "Ids of the run's exports to keep until they are deleted.",
     .optional = true, .maximum = 1000, .element = &(const gb_field){.type = GB_STRING}},
    {0},
};

const gb_route gb_routes_leases[] = {
    {"POST", "/v1/runs/{run}/heartbeat", "heartbeatRun", "Renews the lease.",
     GB_SCOPE_SANDBOX_EXECUTE, .reply = gb_run_fields, .essential = true, .handle = heartbeat},
    {"POST", "/v1/runs/{run}/interrupt", "interruptRun",
     "Kills the running command, if there is one, and keeps the workspace.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .reply = gb_run_fields, .essential = true,
     .handle = interrupt},
    {"POST", "/v1/runs/{run}/suspend", "suspendRun",
     "Gives up the lease, and the workspace unless the run keeps it.", GB_SCOPE_SANDBOX_EXECUTE,
     .reply = gb_run_fields, .essential = true, .handle = suspend},
    {"POST", "/v1/runs/{run}/resume", "resumeRun",
     "Grants a lease with the next epoch, and an empty workspace or the one that was kept.",
     GB_SCOPE_SANDBOX_EXECUTE, .reply = gb_run_fields, .handle = resume},
    {"POST", "/v1/runs/{run}/finish", "finishRun", "Ends the run and destroys its sandbox.",
     GB_SCOPE_SANDBOX_EXECUTE, .body = finish_fields, .reply = gb_run_fields, .essential = true,
     .handle = finish},
    {"POST", "/v1/runs/{run}/cancel", "cancelRun",
     "Ends the run as cancelled. An operator may cancel any tenant's.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .reply = gb_run_fields, .essential = true,
     .handle = cancel},
    {0},
};
