#include "worker/fronts/bridge/session.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "wire/protocol.h"
#include "worker/calls/admission.h"
#include "worker/calls/failure.h"
#include "worker/calls/launch.h"
#include "worker/calls/remote_tool.h"
#include "worker/egress/boundary.h"
#include "worker/egress/destinations.h"
#include "worker/fronts/bridge/call.h"
#include "worker/fronts/bridge/replay.h"
#include "worker/fronts/bridge/writes.h"
#include "worker/runs/keeping.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <string.h>

#define TOKEN_BYTES 32

typedef struct session {
    gb_run_call *call;
    char token[2 * TOKEN_BYTES + 1];
    const char *approval_id; /* may be NULL */
    uint64_t calls;
    gb_replay replay;
    json_t *writes;
    json_t *unapproved; /* the details of the call that was left waiting, with `approval_error` its
                           error */
    gb_error approval_error;
    gb_tool remote; /* the latest call's, if it is of an MCP server */
    char *remote_name;
    const gb_cell *cell; /* or NULL */
    char
        saved_before[GB_ID_SIZE]; /* the snapshot of the files as the script found them, or empty */
} session;

static const gb_field request_fields[] = {
    {"token", .type = GB_STRING},
    {"call", GB_STRING, .example = "\"http.fetch\"", .maximum = 200},
    {"arguments", GB_OBJECT, .optional = true},
    {0},
};

static void session_release(session *s)
{
    if (*s->saved_before)
        gb_keep_end_script(s->call->worker->snapshots, &s->call->run, s->saved_before, false);
    gb_replay_release(&s->replay);
    json_decref(s->writes);
    json_decref(s->unapproved);
    free(s->remote_name);
}

/* A script starts programs itself, and must not be able to get one an egress grant. */
static bool is_bridged(const gb_tool *tool)
{
    return strcmp(tool->side_effect, "CODE_EXECUTION") != 0;
}

/* A model knows a tool by the name that MCP gives it, with an underscore for the dot. */
static bool is_named(const gb_tool *tool, const char *name)
{
    size_t dot = strcspn(tool->name, ".");
    return strncmp(name, tool->name, dot) == 0 && (name[dot] == '.' || name[dot] == '_') &&
           strcmp(name + dot + 1, tool->name + dot + 1) == 0;
}

static bool find_tool(const char *name, const gb_tool **tool, gb_error *err)
{
    GB_AUTO_BUFFER known = {0};
    for (size_t i = 0; (*tool = gb_tools[i]); i++) {
        if (is_named(*tool, name))
            return is_bridged(*tool) ||
                   GB_FAIL(err, GB_FORBIDDEN, "a script cannot call %s: start the program itself",
                           (*tool)->name);
        if (is_bridged(*tool))
            gb_buffer_printf(&known, "%s%s", known.length ? ", " : "", (*tool)->name);
    }
    return GB_FAIL(err, GB_NOT_FOUND, "there is no tool \"%s\": choose from %s", name, known.data);
}

static bool find_remote_tool(session *s, const char *name, const gb_tool **tool, gb_error *err)
{
    free(GB_TAKE(s->remote_name));
    if (gb_is_remote_tool(name))
        s->remote_name = gb_copy_string(name);
    else if (!gb_mcp_tool_unflatten(s->call->worker->db, s->call->run.tenant_id, name,
                                    &s->remote_name, err))
        return false;
    s->remote = gb_remote_tool;
    s->remote.name = s->remote_name;
    *tool = &s->remote;
    return true;
}

/* Only a request with the token counts, so a process left by an earlier script uses nothing up. */
static bool admit(session *s, json_t *request, gb_script_call *call, gb_error *err)
{
    const gb_config *config = s->call->worker->config;
    const char *token = gb_json_string(json_object_get(request, "token"));
    if (!token || strlen(token) != strlen(s->token) ||
        CRYPTO_memcmp(token, s->token, sizeof s->token) != 0)
        return GB_FAIL(err, GB_UNAUTHENTICATED,
                       "token must be the GLOVEBOX_BRIDGE_TOKEN of the script that is running");
    if (++s->calls > config->worker.bridge_calls)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "the script has made %" PRIu64 " calls, which is bridge.max_calls: do the "
                       "rest in another script",
                       config->worker.bridge_calls);
    if (!gb_admit_requests(s->call->worker, s->call->caller.principal, 1, err) ||
        !gb_schema_validate(config, request_fields, request, GB_BAD_REQUEST, err))
        return false;
    if (!json_object_get(request, "arguments"))
        json_object_set_new(request, "arguments", json_object());
    call->arguments = json_object_get(request, "arguments");
    const char *name = gb_member_text(request, "call");
    return gb_is_remote_tool(name) || gb_starts_with(name, GB_MCP_FLAT_PREFIX)
               ? find_remote_tool(s, name, &call->tool, err)
               : find_tool(name, &call->tool, err);
}

/* What only reads, or only changes a sandbox that will be gone, is simply done again. */
static bool has_lasting_effect(const gb_tool *tool)
{
    return strcmp(tool->idempotency, "READ_ONLY") != 0 &&
           strcmp(tool->side_effect, "PROCESS_CONTROL") != 0 &&
           !gb_starts_with(tool->side_effect, "WORKSPACE_");
}

/* Takes the reference. */
static char *line_of(json_t *reply)
{
    gb_buffer text = {0};
    gb_json_append(&text, reply);
    json_decref(reply);
    return gb_buffer_take(&text);
}

static char *reply_with(json_t *result)
{
    GB_AUTO_FREE char *line = line_of(json_pack("{s:O}", "result", result));
    if (strlen(line) <= GB_PROTOCOL_FRAME_MAX)
        return GB_TAKE(line);
    gb_error err = {GB_TOO_LARGE, "the call was made, but its result is over 8 MiB: ask for less"};
    return line_of(gb_failure_json(&err, NULL));
}

/* `record` may be NULL. Gives NULL, which kills the script, if the call was left waiting. */
static char *perform(session *s, const gb_script_call *call, gb_record *record)
{
    json_auto_t *result = NULL;
    gb_error err;
    bool done = gb_script_call_run(
        call, record && *record->approval_id ? record->approval_id : NULL, &result, &err);
    if (!done && err.status == GB_APPROVAL_REQUIRED && record) {
        GB_SET_STRING(record->approval_id, gb_member_text(call->details, "approval_id"));
        s->unapproved = json_incref(call->details);
        s->approval_error = err;
        return NULL;
    }
    if (done && strcmp(call->tool->side_effect, "WORKSPACE_WRITE") == 0)
        gb_writes_note(s->writes, result);
    char *reply = done ? reply_with(result) : line_of(gb_failure_json(&err, call->details));
    if (record)
        gb_replay_answer(&s->replay, record, reply);
    return reply;
}

static char *answer(void *context, gb_bridge_call *bridge_call, const char *line, size_t size)
{
    session *s = context;
    json_auto_t *request = NULL, *details = json_object();
    gb_script_call call = {s->call, bridge_call, .details = details};
    gb_record *record = NULL;
    gb_error err;
    if (!gb_parse_request(line, size, &request, &err) || !admit(s, request, &call, &err) ||
        (has_lasting_effect(call.tool) &&
         !gb_replay_take(&s->replay, call.tool->name, call.arguments, &record, &err)))
        return line_of(gb_failure_json(&err, NULL));
    if (!record || !record->reply)
        return perform(s, &call, record);
    record->taken = gb_script_call_admit_replay(&call, &err);
    return record->taken ? gb_copy_string(record->reply) : line_of(gb_failure_json(&err, NULL));
}

static bool may_be_stopped(const gb_run_call *call)
{
    GB_AUTO_SETTINGS settings = gb_boundary_settings(call->worker->boundary, call->run.tenant_id);
    GB_AUTO_DESTINATIONS listed = gb_egress_granted(&settings.policy, GB_GRANT_NETWORK);
    return settings.sandbox_network == GB_PERMISSION_ASK && listed.count > 0;
}

/* Few cells call a tool, and a snapshot before each would cost many times what they do. */
static bool shows_a_call(const gb_cell *cell)
{
    return !cell || strstr(cell->code, "call(") || strstr(cell->code, "glovebox_bridge") ||
           strstr(cell->code, "glovebox-call");
}

/* A script that is stopped for an approval runs again from the top. So a run that keeps its files
 * must be able to go back to them as they are now, or the script would repeat its writes. */
static bool prepare(void *context, gb_error *err)
{
    session *s = context;
    if (s->approval_id && !gb_replay_check_approval(&s->replay, s->approval_id, err))
        return false;
    gb_error logged;
    if (s->call->run.keep && shows_a_call(s->cell) && may_be_stopped(s->call))
        gb_keep_begin_script(s->call->worker->snapshots, &s->call->run, s->saved_before, &logged);
    return true;
}

/* `env` is the call's own, or NULL. The run's is the same for all of its scripts. */
static void digest_script(const gb_script *script, const json_t *env, char sha256[GB_SHA256_SIZE])
{
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    GB_AUTO_FREE char *variables = env ? json_dumps(env, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    if (env && !variables)
        abort(); /* out of memory */
    if (env)
        gb_digest_update(digest, variables, strlen(variables));
    gb_digest_update(digest, script->is_bash ? "b" : "p", 1);
    gb_digest_update(digest, script->source, strlen(script->source) + 1);
    if (script->input)
        gb_digest_update(digest, script->input, script->input_size);
    gb_digest_finish(digest, sha256);
}

static bool leave_waiting(session *s, gb_error *err)
{
    if (!gb_replay_store(&s->replay, err))
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                       "the script was stopped to wait for an approval, and its calls could not be "
                       "recorded (%s): running it again will repeat them",
                       err->message);
    s->call->hold_ran_out = true;
    bool undone = *s->saved_before && gb_keep_end_script(s->call->worker->snapshots, &s->call->run,
                                                         s->saved_before, true);
    *s->saved_before = '\0';
    const char *files =
        undone ? ", and its changes to files have been undone"
        : s->call->run.keep
            ? ", but its changes to files could not be undone, and would be made twice"
            : "";
    const char *variables =
        s->cell && s->call->run.keep != GB_KEEP_MEMORY
            ? ". The interpreter's variables are gone, so first run again what defined them"
            : "";
    json_object_update(s->call->caller.details, s->unapproved);
    return GB_FAIL(
        err, GB_APPROVAL_REQUIRED,
        "the script was stopped at a call that nobody approved in time. Running it "
        "again unchanged replays its earlier calls without repeating them%s%s. The cause: %s",
        files, variables, s->approval_error.message);
}

/* A script that fails before it gets back to where it was, as for want of a file in the new
 * workspace, keeps its records for the next try. */
static void conclude(const session *s)
{
    gb_error err;
    if ((s->replay.caught_up || s->call->exit_code == 0) && !gb_replay_forget(&s->replay, &err))
        GB_LOG(GB_ERROR, "script.records_left", GB_TEXT("tenant", s->call->run.tenant_id),
               GB_TEXT("run", s->call->run.id), GB_TEXT("message", err.message));
}

bool gb_run_call_bridged(gb_run_call *call, const gb_command_request *request, const char *sha256,
                         const json_t *arguments, json_t **result, gb_error *err)
{
    GB_CLEANUP(session_release)
    session s = {call, .approval_id = gb_member_text(arguments, "approval_id"), .replay.call = call,
                 .writes = json_object(), .cell = request->cell};
    if (!gb_consent_seek(call, arguments, request->consent, err))
        return false;
    if (*request->consent->approval_id)
        s.approval_id = NULL; /* It is for the script itself, and not for one of its calls. */
    GB_SET_STRING(s.replay.script_sha256, sha256);
    char secret[TOKEN_BYTES];
    gb_random(secret, sizeof secret);
    gb_hex(secret, sizeof secret, s.token);

    gb_command_bridge bridge = {{.token = s.token}, prepare, answer, &s};
    gb_command_request bridged = *request;
    bridged.bridge = &bridge;
    json_auto_t *ended = NULL;
    bool done = gb_run_call_command(call, &bridged, &ended, err);
    if (!done)
        gb_consent_refund(call, request->consent, err->status);
    /* A script that its caller or a limit ended during the hold is an ordinary result. */
    if (done && s.unapproved && call->killed_by == GB_KILL_CANCELLED &&
        !gb_cancel_fired(call->caller.cancel))
        return leave_waiting(&s, err);
    conclude(&s);
    if (!done)
        return false;
    gb_writes_report(s.writes, call->worker->config->sandbox.files_changed_max, ended);
    *result = GB_TAKE(ended);
    return true;
}

bool gb_run_call_script(gb_run_call *call, const gb_script *script, const json_t *arguments,
                        json_t **result, gb_error *err)
{
    char sha256[GB_SHA256_SIZE];
    digest_script(script, json_object_get(arguments, "env"), sha256);
    GB_AUTO_LAUNCH launch = {0};
    if (!gb_launch_read(call, arguments, &launch, err))
        return false;
    GB_AUTO_BUFFER input = {0};
    gb_script_pack(script, &launch.argv, &input);
    GB_AUTO_CONSENT consent = {.in_sandbox = true}; /* to what the whole run holds */
    gb_command_request request = {gb_launch_command(&launch), .consent = &consent};
    request.command.stdin_data = input.data;
    request.command.stdin_size = input.length;
    request.command.truncate_output = gb_command_truncates(arguments);
    return gb_run_call_bridged(call, &request, sha256, arguments, result, err);
}
