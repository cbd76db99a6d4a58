/* What a sandbox uses. Glovebox keeps no history, so a reply has at most one point, for the
 * present. */
#include "base/clock.h"
#include "wire/client/processes.h"
#include "worker/calls/admission.h"
#include "worker/executors/roster.h"
#include "worker/fronts/e2b/access.h"
#include "worker/runs/placements.h"

#define STEP_SECONDS 5 /* to which a point's time is rounded down */
#define SAMPLE_MS 100

static bool sample(gb_run_call *call, json_t **usage, gb_error *err)
{
    GB_AUTO_PROCESS_LINK link = GB_NO_PROCESS_LINK;
    gb_execution *port;
    if (!gb_roster_reach(call->worker->roster, &call->run, &port, err) ||
        !gb_process_read_usage(port, &call->run.sandbox, &link, err))
        return gb_run_call_explain(call, err);
    *usage = GB_TAKE(link.reply);
    return true;
}

static bool measure(gb_run_call *call, int64_t at_seconds, json_t *points, gb_error *err)
{
    json_auto_t *before = NULL, *usage = NULL;
    if (gb_run_sandbox_state(&call->run) != GB_SANDBOX_LIVE)
        return true;
    if (!sample(call, &before, err))
        return false;
    int64_t began = gb_now_ms();
    poll(NULL, 0, SAMPLE_MS);
    if (!sample(call, &usage, err))
        return false;
    const gb_limits *limits = &call->run.limits;
    double used_us = (double)gb_member_number(usage, "cpu_us", 0) -
                     (double)gb_member_number(before, "cpu_us", 0);
    double allowed_us = (double)(gb_now_ms() - began + 1) * (double)limits->cpu_millicores;
    uint64_t disk = gb_member_number(usage, "disk_bytes", 0);
    // clang-format off
    json_array_append_new(points, json_pack("{s:o, s:I, s:I, s:f, s:I, s:I, s:i, s:I, s:I}",
        "timestamp", gb_json_time(at_seconds * 1000), "timestampUnix", (json_int_t)at_seconds,
        "cpuCount", (json_int_t)(limits->cpu_millicores + 999) / 1000,
        "cpuUsedPct", GB_MIN(GB_MAX(100 * used_us / allowed_us, 0.0), 100.0),
        "memUsed", (json_int_t)gb_member_number(usage, "memory_bytes", 0),
        "memTotal", (json_int_t)limits->memory_bytes, "memCache", 0,
        "diskUsed", (json_int_t)(disk - gb_member_number(usage, "disk_free_bytes", 0)),
        "diskTotal", (json_int_t)disk));
    // clang-format on
    return true;
}

static bool show(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    json_auto_t *points = json_array(), *none = json_object();
    gb_caller caller;
    if (!gb_e2b_open(request->worker, &request->principal, request->parameters[0], &sandbox, err) ||
        !gb_http_caller(request, &caller, err))
        return false;
    uint64_t at = (uint64_t)gb_wall_ms() / 1000 / STEP_SECONDS * STEP_SECONDS;
    if (sandbox.state != GB_E2B_RUNNING || at > gb_member_number(request->query, "end", at) ||
        at + STEP_SECONDS < gb_member_number(request->query, "start", 0))
        return gb_reply_json(request, GB_TAKE(points));
    gb_run_call *call;
    caller.run_id = sandbox.run_id;
    if (!gb_run_call_begin(request->worker, &caller, "e2b.metrics", none, &call, err))
        return false;
    bool done = measure(call, (int64_t)at, points, err);
    gb_run_call_end(call, done ? GB_OK : err->status);
    return done && gb_reply_json(request, GB_TAKE(points));
}

static const gb_field query[] = {
    {"start", GB_INTEGER, .optional = true},
    {"end", GB_INTEGER, .optional = true},
    {0},
};

const gb_route gb_e2b_routes_metrics[] = {
    {"GET", "/sandboxes/{id}/metrics", "e2bMetrics", .scopes = GB_SCOPE_SANDBOX_EXECUTE,
     .query = query, .handle = show},
    {0},
};
