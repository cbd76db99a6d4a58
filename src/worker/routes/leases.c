/* What the holder of a lease can do with it. Each route answers with the run as it then is. */
#include "worker/leases.h"
#include "worker/artifacts.h"
#include "worker/cluster/cancellations.h"
#include "worker/http/route.h"

/* An operator reaches another tenant's run only by a route that names that scope. */
static bool find(const gb_http_request *request, gb_run *run, gb_error *err)
{
    const gb_principal *principal = &request->principal;
    const char *tenant_id = request->route->scopes & GB_SCOPE_OPERATOR
                                ? gb_principal_sees(principal)
                                : principal->tenant_id;
    uint64_t epoch;
    return gb_http_lease_epoch(request, &epoch, err) &&
           gb_run_find(request->worker->db, tenant_id, request->parameters[0], run, err) &&
           gb_run_check_epoch(run, epoch, err);
}

static bool reply(gb_http_request *request, const gb_run *run, gb_error *err)
{
    json_t *description = NULL;
    return gb_run_describe(request->worker->db, NULL, run->id, &description, err) &&
           gb_reply_json(request, description);
}

static bool heartbeat(gb_http_request *request, gb_error *err)
{
    gb_run run;
    return find(request, &run, err) && gb_run_check_active(&run, 0, err) &&
           gb_lease_renew(request->worker, &run, err) && reply(request, &run, err);
}

static bool interrupt(gb_http_request *request, gb_error *err)
{
    gb_run run;
    if (!find(request, &run, err) || !gb_run_check_active(&run, 0, err))
        return false;
    if (request->worker->roster)
        return gb_cancellation_interrupt(request->worker, &run, err) && reply(request, &run, err);
    gb_calls_interrupt(request->worker->calls, &run);
    return reply(request, &run, err);
}

static bool resume(gb_http_request *request, gb_error *err)
{
    gb_run run;
    return find(request, &run, err) && gb_lease_resume(request->worker, &run, err) &&
           reply(request, &run, err);
}

static bool end_as(gb_http_request *request, gb_run_state state, gb_error *err)
{
    gb_run run;
    return find(request, &run, err) && gb_lease_end(request->worker, &run, state, err) &&
           reply(request, &run, err);
}

static bool suspend(gb_http_request *request, gb_error *err)
{
    return end_as(request, GB_RUN_SUSPENDED, err);
}

static const gb_field finish_fields[] = {
    {"attach", GB_ARRAY, .about = "Ids of the run's exports to keep until they are deleted.",
     .optional = true, .maximum = 1000, .element = &(const gb_field){.type = GB_STRING}},
    {0},
};

/* Attaching comes first, so that a wrong id leaves the run and its workspace as they were. */
static bool attach(const gb_http_request *request, const gb_run *run, gb_error *err)
{
    const json_t *listed = json_object_get(request->body, "attach");
    GB_AUTO_STRINGS ids = {0};
    for (size_t i = 0; i < json_array_size(listed); i++)
        gb_strings_add(&ids, json_string_value(json_array_get(listed, i)));
    bool can_finish = run->state != GB_RUN_CANCELLED && run->state != GB_RUN_EXPIRED;
    return ids.count == 0 || !can_finish ||
           (gb_principal_require(&request->principal, GB_SCOPE_ARTIFACT_WRITE, err) &&
            gb_artifacts_attach(request->worker->artifacts, run->tenant_id, run->id,
                                gb_strings_vector(&ids), err));
}

static bool finish(gb_http_request *request, gb_error *err)
{
    gb_run run;
    return find(request, &run, err) && attach(request, &run, err) &&
           gb_lease_end(request->worker, &run, GB_RUN_FINISHED, err) && reply(request, &run, err);
}

static bool cancel(gb_http_request *request, gb_error *err)
{
    return end_as(request, GB_RUN_CANCELLED, err);
}

const gb_route gb_routes_leases[] = {
    {"POST", "/v1/runs/{run}/heartbeat", "heartbeatRun", "Renews the lease.",
     GB_SCOPE_SANDBOX_EXECUTE, .reply = gb_run_fields, .handle = heartbeat},
    {"POST", "/v1/runs/{run}/interrupt", "interruptRun",
     "Kills the running command, if there is one, and keeps the workspace.",
     GB_SCOPE_SANDBOX_EXECUTE, .reply = gb_run_fields, .handle = interrupt},
    {"POST", "/v1/runs/{run}/suspend", "suspendRun", "Gives up the lease and the workspace.",
     GB_SCOPE_SANDBOX_EXECUTE, .reply = gb_run_fields, .handle = suspend},
    {"POST", "/v1/runs/{run}/resume", "resumeRun",
     "Grants a lease with the next epoch and an empty workspace.", GB_SCOPE_SANDBOX_EXECUTE,
     .reply = gb_run_fields, .handle = resume},
    {"POST", "/v1/runs/{run}/finish", "finishRun", "Ends the run and destroys its sandbox.",
     GB_SCOPE_SANDBOX_EXECUTE, .body = finish_fields, .reply = gb_run_fields, .handle = finish},
    {"POST", "/v1/runs/{run}/cancel", "cancelRun",
     "Ends the run as cancelled. An operator may cancel any tenant's.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .reply = gb_run_fields, .handle = cancel},
    {0},
};
