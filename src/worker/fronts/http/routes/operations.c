/* An operator's view of the worker and its executors, and draining them. */
#include "base/log.h"
#include "worker/calls/list.h"
#include "worker/cluster/peers.h"
#include "worker/executors/report.h"
#include "worker/executors/roster.h"
#include "worker/fronts/http/route.h"
#include "worker/runs/keeping.h"

static const gb_field status_fields[] = {
    {"draining", .type = GB_BOOLEAN},
    {"active_runs", .type = GB_INTEGER},
    {"idle_kept_runs", GB_INTEGER, .about = "Those of them that a stop would not harm, if any.",
     .optional = true},
    {"calls", GB_INTEGER, .about = "In a cluster: this worker's calls in flight.",
     .optional = true},
    {"executor", GB_OBJECT, .about = "Its sandboxes and counts. Null if there is none to answer.",
     .nullable = true},
    {0},
};

static bool status(gb_http_request *request, gb_error *err)
{
    gb_worker *worker = request->worker;
    int64_t active, kept;
    if (!gb_runs_count_active(worker->db, &active, err) ||
        !gb_keep_count_idle(worker->db, worker->calls, &kept, err))
        return false;
    json_t *executor = NULL;
    gb_error unreachable;
    gb_roster_status(worker->roster, &executor, &unreachable);
    json_t *calls = gb_peers_exist(worker->peers)
                        ? json_integer((json_int_t)gb_calls_count(worker->calls))
                        : NULL;
    return gb_reply_json(
        request, json_pack("{s:b, s:I, s:o*, s:o*, s:o?}", "draining", (int)worker->self.draining,
                           "active_runs", (json_int_t)active, "idle_kept_runs",
                           kept ? json_integer(kept) : NULL, "calls", calls, "executor", executor));
}

static const gb_field executors_fields[] = {
    {"executors", GB_ARRAY, .about = "Empty unless the worker is part of a cluster.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = gb_executor_fields}},
    {0},
};

static bool executors(gb_http_request *request, gb_error *err)
{
    json_t *each = NULL;
    return gb_roster_describe(request->worker->roster, &each, err) &&
           gb_reply_json(request, json_pack("{s:o}", "executors", each ? each : json_array()));
}

static bool drain_executor(gb_http_request *request, const char *address, bool draining,
                           gb_error *err)
{
    if (!gb_roster_drain(request->worker->roster, address, draining, err))
        return false;
    GB_LOG(GB_INFO, draining ? "drain.started" : "drain.ended", GB_TEXT("executor", address),
           GB_TEXT("token", request->principal.token_id));
    return status(request, err);
}

static const gb_field drain_fields[] = {
    {"executor", GB_STRING, .about = "The address of one to drain, in place of this worker.",
     .optional = true, .minimum = 1, .maximum = GB_EXECUTOR_ADDRESS_SIZE - 1},
    {"draining", GB_BOOLEAN, .about = "False admits runs again.", .optional = true},
    {0},
};

static bool drain(gb_http_request *request, gb_error *err)
{
    bool draining = !json_is_false(json_object_get(request->body, "draining"));
    const char *executor = gb_member_text(request->body, "executor");
    if (executor)
        return drain_executor(request, executor, draining, err);
    if (atomic_exchange(&request->worker->self.draining, draining) != draining)
        GB_LOG(GB_INFO, draining ? "drain.started" : "drain.ended",
               GB_TEXT("token", request->principal.token_id));
    return status(request, err);
}

const gb_route gb_routes_operations[] = {
    {"GET", "/v1/status", "getStatus", "Shows the state of the worker and its executor.",
     GB_SCOPE_OPERATOR, .reply = status_fields, .handle = status},
    {"GET", "/v1/executors", "listExecutors", "Shows each executor of a cluster, and its load.",
     GB_SCOPE_OPERATOR, .reply = executors_fields, .handle = executors},
    {"POST", "/v1/drain", "drain", "Stops granting leases. Active runs go on.", GB_SCOPE_OPERATOR,
     .body = drain_fields, .reply = status_fields, .handle = drain},
    {0},
};
