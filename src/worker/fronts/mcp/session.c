#include "worker/fronts/mcp/session.h"

#include "base/error.h"
#include "worker/calls/failure.h"
#include "worker/egress/boundary.h"
#include "worker/operations/runs.h"
#include "worker/runs/placements.h"
#include "worker/runs/sandboxes.h"

#include <string.h>

#define LABEL "mcp_session"

typedef enum step {
    START,
    USE,
    HAND_OVER,
    REFUSE,
} step;

typedef struct session {
    const gb_mcp_request *request;
    char image[GB_IMAGE_NAME_MAX + 1]; /* that the client wants */
    gb_run newest;                     /* its id is empty if there never was one */
} session;

static bool find_newest(const gb_mcp_request *request, gb_run *run, gb_error *err)
{
    const char *tenant_id = request->caller.principal->tenant_id;
    json_auto_t *query =
        json_pack("{s:[s+], s:i}", "label", LABEL "=", request->options.session, "limit", 1);
    for (;;) {
        json_auto_t *page = NULL;
        if (!gb_runs_list(request->worker->db, tenant_id, query, &page, err))
            return false;
        const char *id = gb_member_text(json_array_get(json_object_get(page, "runs"), 0), "run_id");
        if (id)
            return gb_run_find(request->worker->db, tenant_id, id, run, err);
        if (!gb_member_text(page, "next_cursor"))
            return true;
        json_object_set(query, "cursor", json_object_get(page, "next_cursor"));
    }
}

/* `told` is the image that the client's list of tools described, or NULL. */
static bool look_up(const gb_mcp_request *request, const char *told, session *s, gb_error *err)
{
    GB_AUTO_TENANT_SETTINGS tenant =
        gb_boundary_tenant(request->worker->boundary, request->caller.principal->tenant_id);
    const char *named = request->options.image ? request->options.image : told;
    *s = (session){.request = request};
    GB_SET_STRING(s->image, named ? named : tenant.image);
    return find_newest(request, &s->newest, err);
}

/* The files of a run with root belong to its image, and an active run may have another client. */
static step choose_step(const session *s)
{
    const gb_mcp_options *options = &s->request->options;
    const gb_run *run = &s->newest;
    if (!*run->id || gb_run_state_is_final(run->state))
        return START;
    bool other_root = run->root != options->root, other_image = strcmp(run->image, s->image) != 0;
    if ((other_root || other_image) && !run->root && run->state == GB_RUN_SUSPENDED)
        return HAND_OVER;
    return other_root || (other_image && options->image) ? REFUSE : USE;
}

bool gb_mcp_find_own_run(const gb_mcp_request *request, gb_run *run, gb_error *err)
{
    const gb_mcp_options *options = &request->options;
    if (options->own_run &&
        gb_run_find(request->worker->db, request->caller.principal->tenant_id, options->own_run,
                    run, err) &&
        !gb_run_state_is_final(run->state))
        return true;
    *run = (gb_run){0};
    session s;
    if (!options->session)
        return true;
    if (!look_up(request, NULL, &s, err))
        return false;
    if (choose_step(&s) == USE)
        *run = s.newest;
    return true;
}

/* The key makes clients that come at the same moment get the same run. */
static bool start(const session *s, const char *snapshot_id, gb_run *run, gb_error *err)
{
    const gb_mcp_request *request = s->request;
    const gb_mcp_options *options = &request->options;
    const gb_worker_config *config = &request->worker->config->worker;
    // clang-format off
    json_auto_t *settings = json_pack("{s:s, s:b, s:s, s:s*, s:I, s:{s:s, s:s}}",
        "image", s->image,
        "root", options->root,
        "keep", "files",
        "snapshot", *snapshot_id ? snapshot_id : NULL,
        "lease_seconds",
            (json_int_t)(options->relayed ? config->mcp_lease_seconds : config->lease_seconds),
        "labels", "mcp", options->relayed ? "stdio" : "http", LABEL, options->session);
    // clang-format on
    GB_AUTO_FREE char *key = gb_format(LABEL " %s after %s", options->session, s->newest.id);
    return gb_run_start(request->worker, request->caller.principal, settings, key, run, err);
}

/* A run is suspended before its sandbox is stored, and until then its snapshot is an older one. */
static bool store_latest(session *s, gb_error *err)
{
    gb_worker *worker = s->request->worker;
    const gb_run before = s->newest;
    return !gb_run_awaits_saving(&before) ||
           (gb_sandboxes_put_away(worker->sandboxes, worker->calls, &before, err) &&
            gb_run_find(worker->db, before.tenant_id, before.id, &s->newest, err)) ||
           GB_WRAP(err, "the session's files are not stored yet");
}

/* The snapshot stays for as long as the new run starts from it. */
static bool hand_over(const session *s, gb_run *run, gb_error *err)
{
    const gb_run_request finish = {GB_ACTION_FINISH, s->newest.id,
                                   .lease_epoch = s->newest.lease_epoch};
    gb_error ignored; /* it then expires, as any suspended run does */
    if (!start(s, s->newest.snapshot_id, run, err))
        return false;
    gb_run_act(s->request->worker, s->request->caller.principal, &finish, &ignored);
    return true;
}

static bool open_session(const gb_mcp_request *request, const char *told, gb_run *run,
                         gb_error *err)
{
    session s;
    if (!gb_principal_require(request->caller.principal, GB_SCOPE_SANDBOX_EXECUTE, err) ||
        !look_up(request, told, &s, err) ||
        (choose_step(&s) == HAND_OVER && !store_latest(&s, err)))
        return false;
    step next = choose_step(&s);
    if (next == START)
        return start(&s, "", run, err);
    if (next == HAND_OVER)
        return hand_over(&s, run, err);
    if (next == USE) {
        *run = s.newest;
        return true;
    }
    return GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "the session \"%s\" has the image %s, %s root, and %s. The user can choose "
                   "another session's name, or discard its files with `glovebox cancel %s`",
                   request->options.session, s.newest.image, s.newest.root ? "with" : "without",
                   s.newest.root ? "its files need those" : "another client is using it",
                   s.newest.id);
}

bool gb_mcp_open_session(const gb_mcp_request *request, gb_run *run, gb_error *err)
{
    return open_session(request, NULL, run, err);
}

json_t *gb_mcp_answer_session(const gb_mcp_request *request)
{
    const gb_rpc_message *message = &request->message;
    gb_run run;
    gb_error err;
    if (!request->options.session)
        return gb_rpc_error(message->id, GB_RPC_INVALID_PARAMS, "the URL names no session");
    const char *told = gb_json_string(json_object_get(message->params, "image"));
    if (told && !gb_image_check_name(told, &err))
        return gb_rpc_error(message->id, GB_RPC_INVALID_PARAMS, "%s", err.message);
    if (!open_session(request, told, &run, &err))
        return gb_rpc_result(message->id, gb_failure_json(&err, NULL));
    return gb_rpc_result(message->id, json_pack("{s:s}", "run_id", run.id));
}
