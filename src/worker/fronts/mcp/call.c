#include "worker/fronts/mcp/call.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "mcp/brief.h"
#include "worker/calls/failure.h"
#include "worker/calls/launch.h"
#include "worker/common/ticker.h"
#include "worker/egress/mcp/servers.h"
#include "worker/fronts/mcp/catalogue.h"
#include "worker/fronts/mcp/displays.h"
#include "worker/fronts/mcp/fit.h"
#include "worker/fronts/mcp/remote.h"
#include "worker/fronts/mcp/resources.h"
#include "worker/fronts/mcp/session.h"
#include "worker/operations/runs.h"
#include "worker/runs/leases.h"
#include "worker/runs/placements.h"

#include <inttypes.h>
#include <string.h>

#define PROGRESS_MS 1000
#define LABEL_NAME "mcp"
#define LABEL_VALUE "http"

typedef struct call {
    const gb_mcp_request *request;
    const gb_tool *tool;
    json_t *arguments; /* less run_id */
    json_t *details, *pictures;
    gb_run run; /* as it was before the tool ran; its id is empty until there is one */
    bool started, resumed, in_session;
    int64_t ticks;
    const char *name; /* of the tool, with dots */
} call;

static void release(call *c)
{
    json_decref(c->arguments);
    json_decref(c->details);
    json_decref(c->pictures);
}

static bool start_run(call *c, gb_error *err)
{
    gb_worker *worker = c->request->worker;
    const gb_principal *principal = c->request->caller.principal;
    json_auto_t *settings = json_pack(
        "{s:s*, s:b, s:I, s:{s:s}}", "image", c->request->options.image, "root",
        c->request->options.root, "lease_seconds",
        (json_int_t)worker->config->worker.mcp_lease_seconds, "labels", LABEL_NAME, LABEL_VALUE);
    gb_run run;
    if (!gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err))
        return GB_WRAP(err, "a call without run_id starts a run");
    if (!gb_run_start(worker, principal, settings, NULL, &run, err))
        return false;
    c->run = run;
    c->started = true;
    return true;
}

/* A caller that names the run has not forgotten it, and so gets a lease of the usual length. */
static bool lengthen_lease(gb_worker *worker, const gb_run *run, gb_error *err)
{
    const gb_worker_config *config = &worker->config->worker;
    return (uint64_t)run->lease_seconds != config->mcp_lease_seconds ||
           config->lease_seconds <= config->mcp_lease_seconds ||
           gb_run_set_lease_seconds(worker->db, run->id, LABEL_NAME "=" LABEL_VALUE,
                                    config->lease_seconds, err);
}

static bool join_run(call *c, const char *run_id, gb_error *err)
{
    gb_worker *worker = c->request->worker;
    const gb_principal *principal = c->request->caller.principal;
    if (!gb_run_find(worker->db, principal->tenant_id, run_id, &c->run, err))
        return err->status == GB_NOT_FOUND &&
               GB_FAIL(err, GB_NOT_FOUND,
                       "there is no such run: send the run_id of an earlier result, or none");
    if (gb_run_state_is_final(c->run.state))
        return GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the run is %s: leave run_id out to get another",
                       gb_run_state_names[c->run.state]);
    if (!lengthen_lease(worker, &c->run, err))
        return false;
    if (c->run.state == GB_RUN_ACTIVE)
        return true;
    /* GB_LEASE_LOST means that another call resumed the run first, which is as good. */
    c->resumed = gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err) &&
                 (gb_lease_resume(worker->leases, &c->run, err) || err->status == GB_LEASE_LOST);
    return c->resumed;
}

static bool join_session(call *c, gb_error *err)
{
    gb_run run;
    c->in_session = true;
    return gb_mcp_open_session(c->request, &run, err) && join_run(c, run.id, err);
}

static bool choose_run(call *c, gb_error *err)
{
    json_auto_t *named = json_incref(json_object_get(c->arguments, "run_id"));
    json_object_del(c->arguments, "run_id");
    if (named && !json_is_null(named) && !gb_json_string(named))
        return GB_FAIL(err, GB_TOOL_VALIDATION, "run_id must be a string, from an earlier result");
    if (json_string_length(named))
        return join_run(c, json_string_value(named), err);
    return c->request->options.session ? join_session(c, err) : start_run(c, err);
}

static const json_t *progress_token(const gb_mcp_request *request)
{
    const json_t *token = json_object_get(request->message.meta, "progressToken");
    return request->notify && gb_rpc_is_id(token) ? token : NULL;
}

static void report_progress(void *context)
{
    call *c = context;
    int64_t seconds = c->ticks++ * PROGRESS_MS / 1000;
    if (seconds == 0)
        return;
    GB_AUTO_FREE char *message = gb_format("Running for %" PRId64 " s", seconds);
    json_auto_t *notification =
        json_pack("{s:s, s:s, s:{s:O, s:I, s:s}}", "jsonrpc", "2.0", "method",
                  "notifications/progress", "params", "progressToken", progress_token(c->request),
                  "progress", (json_int_t)seconds, "message", message);
    c->request->notify(c->request->stream, notification);
}

static void shorten_paths(const gb_tool *tool, json_t *arguments)
{
    for (const gb_field *field = tool->arguments; field->name; field++) {
        const char *given = gb_json_string(json_object_get(arguments, field->name));
        if (given && (field->check == gb_tool_check_path || field->check == gb_check_directory))
            json_object_set_new(arguments, field->name, json_string(gb_mcp_shorten_path(given)));
    }
}

/* With --brief, too much output costs a command nothing but the middle of that output. */
static void truncate_by_default(const gb_tool *tool, json_t *arguments)
{
    for (const gb_field *field = tool->arguments; field->name; field++)
        if (strcmp(field->name, "on_output_limit") == 0 &&
            !json_string_length(json_object_get(arguments, field->name)))
            json_object_set_new(arguments, field->name, json_string("truncate"));
}

static bool carry_out(call *c, json_t **value, gb_error *err)
{
    const gb_mcp_request *request = c->request;
    gb_ticker *progress = NULL;
    if (!c->arguments)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "arguments must be an object");
    if (!gb_principal_require(request->caller.principal, c->tool->scope, err) ||
        !choose_run(c, err) ||
        (progress_token(request) &&
         !gb_ticker_start(PROGRESS_MS, report_progress, c, &progress, err)))
        return false;
    shorten_paths(c->tool, c->arguments);
    if (request->options.brief)
        truncate_by_default(c->tool, c->arguments);
    gb_caller caller = request->caller;
    caller.run_id = c->run.id;
    caller.details = c->details;
    caller.pictures = c->pictures;
    bool done = gb_tool_call(request->worker, &caller, c->name, c->arguments, value, err);
    gb_ticker_free(progress);
    return done;
}

/* Only a command's own result tells of a new sandbox, so the run is asked. */
static void name_run(const call *c, json_t *value)
{
    if (!*c->run.id)
        return;
    gb_db *db = c->request->worker->db;
    gb_run now;
    gb_error err;
    bool found = gb_run_find(db, NULL, c->run.id, &now, &err);
    bool replaced =
        c->started || c->resumed ||
        (found && strcmp(now.sandbox.environment_id, c->run.sandbox.environment_id) != 0);
    bool restored = *(found ? now.snapshot_id : c->run.snapshot_id);
    bool fresh = gb_member_flag(value, "workspace_fresh") || (replaced && !restored);
    /* The next command must not say it again, of files that were written since. */
    if (fresh && found && now.loss_unreported && !gb_cancel_fired(c->request->caller.cancel))
        gb_placement_claim_loss(db, &now);
    json_object_update_new(value,
                           json_pack("{s:s, s:b}", "run_id", c->run.id, "workspace_fresh", fresh));
}

/* The run's id, if the client would get this run without naming it. */
static const char *own_run(const call *c)
{
    const char *id = c->request->options.own_run;
    return c->in_session || (id && strcmp(id, c->run.id) == 0) ? c->run.id : NULL;
}

static json_t *describe_failure(const call *c, gb_error *err)
{
    gb_mcp_rename_tools(err->message);
    if (err->status == GB_TOOL_VALIDATION && c->tool != &gb_remote_tool)
        json_object_set_new(c->details, "expected", gb_mcp_signature(c->tool));
    json_t *value = gb_failure_json(err, c->details);
    gb_mcp_fit_error(json_object_get(value, "error"));
    name_run(c, value);
    json_t *result = gb_mcp_tool_result(value, true);
    if (err->status == GB_APPROVAL_REQUIRED)
        gb_mcp_add_text(result,
                        "Ask the user to approve. Repeating the call with approval_id%s then "
                        "resumes the run.",
                        own_run(c) ? "" : " and this run_id");
    return result;
}

static void attach_each(const call *c, json_t *refs, json_t *result)
{
    for (void *at = json_object_iter(refs); at; at = json_object_iter_next(refs, at))
        gb_mcp_attach(c->request, json_object_iter_value(at), result, c->pictures);
}

static void attach_artifacts(const call *c, const json_t *value, json_t *result)
{
    const json_t *displays = json_object_get(value, "results");
    if (c->tool->scope == GB_SCOPE_ARTIFACT_WRITE)
        gb_mcp_attach(c->request, value, result, c->pictures);
    gb_mcp_attach(c->request, json_object_get(value, "artifact"), result, c->pictures);
    attach_each(c, json_object_get(value, "output_artifacts"), result);
    for (size_t i = 0; i < json_array_size(displays); i++) {
        const json_t *display = json_array_get(displays, i);
        gb_mcp_attach(c->request, json_object_get(display, "artifact"), result, c->pictures);
        attach_each(c, json_object_get(display, "artifacts"), result);
    }
}

/* Read as text, such bytes would cost a model thousands of tokens and tell it nothing. */
static void withhold_binary(json_t *value)
{
    if (gb_member_flag(value, "binary"))
        json_object_update_new(value, json_pack("{s:s, s:b}", "content", "", "truncated", false));
}

static json_t *describe_success(const call *c, json_t *value)
{
    const gb_mcp_request *request = c->request;
    const char *encoding = gb_json_string(json_object_get(c->arguments, "output_encoding"));
    name_run(c, value);
    withhold_binary(value);
    if (c->tool == &gb_remote_tool)
        gb_mcp_reduce_remote_result(request->worker, &c->run, value, c->pictures);
    gb_mcp_reduce_displays(value, c->pictures);
    gb_mcp_fit_result(request->worker, &c->run, encoding && strcmp(encoding, "base64") == 0, value);
    json_t *result = gb_mcp_tool_result(value, false);
    json_object_set_new(result, "isError", json_boolean(gb_member_flag(value, "is_error")));
    if (request->options.brief)
        gb_mcp_make_brief(result, own_run(c));
    attach_artifacts(c, value, result);
    gb_mcp_show_pictures(result, c->pictures);
    return result;
}

static json_t *copy_arguments(const json_t *params)
{
    json_t *given = json_object_get(params, "arguments");
    if (!given || json_is_null(given))
        return json_object();
    return json_is_object(given) ? json_copy(given) : NULL;
}

json_t *gb_mcp_call_tool(const gb_mcp_request *request)
{
    const gb_rpc_message *message = &request->message;
    const char *name = gb_mcp_subject(message);
    const gb_tool *tool = name ? gb_mcp_find_tool(name) : NULL;
    GB_AUTO_FREE char *remote = NULL;
    gb_error err = {GB_NOT_FOUND, ""};
    if (!tool && name &&
        gb_mcp_tool_unflatten(request->worker->db, request->caller.principal->tenant_id, name,
                              &remote, &err))
        tool = &gb_remote_tool;
    if (!tool && err.status != GB_NOT_FOUND)
        return gb_rpc_error(message->id, GB_RPC_INTERNAL_ERROR, "%s", err.message);
    if (!tool)
        return gb_rpc_error(message->id, GB_RPC_INVALID_PARAMS,
                            "there is no tool \"%.100s\": tools/list names them", name ? name : "");
    GB_CLEANUP(release)
    call c = {request,
              tool,
              copy_arguments(message->params),
              .details = json_object(),
              .pictures = json_array(),
              .name = remote ? remote : tool->name};
    json_t *value = NULL;
    json_t *result =
        carry_out(&c, &value, &err) ? describe_success(&c, value) : describe_failure(&c, &err);
    if (c.resumed && !c.run.keep)
        gb_mcp_add_text(result, "The run had been suspended, and this call resumed it with a fresh "
                                "workspace. Earlier files are gone; artifacts remain.");
    return gb_rpc_result(message->id, result);
}
