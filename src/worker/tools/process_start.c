#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/calls/launch.h"
#include "worker/calls/processes.h"
#include "worker/calls/sandbox.h"
#include "worker/calls/tool.h"
#include "worker/common/idempotency.h"
#include "worker/egress/followers.h"
#include "worker/executors/roster.h"

#include <stdio.h>
#include <string.h>

#define KEYED_ID_LENGTH 32
#define FRESH " fresh "

static const gb_metric started = {"glovebox_processes_started_total", GB_COUNTER,
                                  .help = "Processes that process.start has started."};

static const gb_field argument_fields[] = {
    GB_COMMAND_FIELDS,
    GB_ENV_AND_USER_FIELDS,
    {"terminal", GB_OBJECT,
     .about = "Only for a program that needs one. Output then has escape sequences.",
     .example = "{\"columns\": 80, \"rows\": 24}", .optional = true, .audited = true,
     .members = gb_terminal_fields},
    {"timeout_seconds", GB_INTEGER, .about = "Kills it after so long. There is none by default.",
     .optional = true, .minimum = 1, .maximum = INT32_MAX},
    GB_EGRESS_FIELDS,
    {0},
};

static const gb_field result_fields[] = {
    {"process_id", .type = GB_STRING},
    {"pid", GB_INTEGER, .about = "Inside the sandbox."},
    {"workspace_fresh", GB_BOOLEAN, .about = "The sandbox is new, and earlier files are gone."},
    {"expires_at", GB_STRING, .about = "When the sandbox and its processes will be destroyed."},
    GB_TRUST_FIELD,
    {0},
};

/* The keeper holds all that a repeated start needs, in the process's label: the first call's id,
 * whether that found the workspace fresh, and a digest of its arguments. */
typedef struct start {
    gb_run_call *call;
    gb_process_request request;
    gb_idempotency once;
    gb_process_link *link;
} start;

static bool name_process(start *s, const json_t *arguments, gb_error *err)
{
    const gb_run_call *call = s->call;
    if (!gb_idempotency_read(call->caller.idempotency_key, call->run.id, arguments, &s->once, err))
        return false;
    if (call->caller.idempotency_key)
        memcpy(s->request.id, s->once.key_sha256, KEYED_ID_LENGTH);
    else
        GB_SET_STRING(s->request.id, call->id);
    return true;
}

static bool check_repeat(const start *s, const gb_process_info *process, gb_error *err)
{
    const char *last = strrchr(process->label, ' ');
    return gb_idempotency_match(&s->once, last ? last + 1 : "", err);
}

/* It comes before consent, since the first call has used its approval up. */
static bool find_earlier(start *s, bool *found, gb_error *err)
{
    const gb_run *run = &s->call->run;
    GB_AUTO_PROCESS_LINK probe = GB_NO_PROCESS_LINK;
    gb_process_request question = s->request;
    question.kill_on_detach = false;
    gb_execution *port;
    if (!s->call->caller.idempotency_key || !*run->sandbox.environment_id)
        return true;
    *found = gb_roster_reach(s->call->worker->roster, run, &port, err) &&
             gb_process_open_input(port, &run->sandbox, question, &probe, err);
    if (!*found)
        return err->status == GB_NOT_FOUND || err->status == GB_WORKSPACE_LOST;
    if (!check_repeat(s, &probe.process, err))
        return false;
    if (s->request.attach)
        return gb_process_attach(port, &run->sandbox, s->request, s->link, err);
    s->link->process = probe.process;
    probe.process = (gb_process_info){0};
    return true;
}

static bool check_deadline(const gb_run_call *call, gb_error *err)
{
    int64_t least_ms = (int64_t)call->worker->config->worker.deadline_floor_seconds * 1000;
    return !call->run.deadline_at_ms || call->run.deadline_at_ms - gb_wall_ms() >= least_ms ||
           GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "the run's deadline is too near to start a process: start a new run");
}

static bool attempt(start *s, const gb_command *command, gb_consent *consent, gb_error *err)
{
    gb_run_call *call = s->call;
    gb_execution *port;
    snprintf(s->request.label, sizeof s->request.label, "%s%s%s", call->id,
             call->provisioned || call->run.loss_unreported ? FRESH : " ", s->once.request_sha256);
    gb_process_link_release(s->link);
    *s->link = GB_NO_PROCESS_LINK;
    GB_AUTO_BROKER_GRANT brokered = {0};
    gb_process_request request = s->request;
    request.broker = &brokered.order;
    return gb_run_call_check(call, err) &&
           gb_roster_reach(call->worker->roster, &call->run, &port, err) &&
           gb_broker_grant_make(call, consent->grant, consent->credentials, &brokered, err) &&
           gb_broker_grant_store(call->worker->db, &call->run.sandbox, &brokered, err) &&
           (!consent->grant || gb_followers_follow(call->worker->followers, &call->run, err)) &&
           gb_consent_spend(call, consent, err) &&
           gb_process_start(port, &call->run.sandbox, request, command, consent->grant, s->link,
                            err);
}

static bool start_anew(start *s, const json_t *arguments, gb_error *err)
{
    gb_run_call *call = s->call;
    GB_AUTO_LAUNCH launch = {0};
    if (!gb_launch_read(call, arguments, &launch, err))
        return false;
    GB_AUTO_CONSENT consent = {launch.grant, .in_sandbox = true};
    gb_command command = gb_launch_command(&launch);
    if (!gb_consent_seek(call, arguments, &consent, err) || !check_deadline(call, err) ||
        !gb_run_call_provision(call, err))
        return false;
    /* Of all failures, only a lost workspace is tried again: it promises that nothing started. */
    if (!attempt(s, &command, &consent, err) &&
        !(err->status == GB_WORKSPACE_LOST && gb_run_call_replace_sandbox(call, err) &&
          attempt(s, &command, &consent, err))) {
        gb_consent_refund(call, &consent, err->status);
        return false;
    }
    gb_run_call_report_fresh(call);
    if (gb_starts_with(s->link->process.label, call->id))
        gb_metric_add(call->worker->metrics, &started, NULL, 1);
    return check_repeat(s, &s->link->process, err);
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    gb_attachment *attachment = call->caller.attachment;
    GB_AUTO_PROCESS_LINK own = GB_NO_PROCESS_LINK;
    start s = {call,
               {.terminal_size = gb_terminal_size(arguments),
                .attach = attachment,
                .kill_on_detach = attachment && attachment->kill_on_detach},
               .link = attachment ? &attachment->process : &own};
    bool found = false;
    if (!name_process(&s, arguments, err) || !find_earlier(&s, &found, err) ||
        (!found && !start_anew(&s, arguments, err)))
        return false;
    const gb_process_info *process = &s.link->process;
    *result = json_pack("{s:s, s:I, s:b, s:o}", "process_id", process->id, "pid",
                        (json_int_t)process->pid, "workspace_fresh",
                        strstr(process->label, FRESH) != NULL, "expires_at",
                        gb_json_time(call->run.sandbox.expires_at_ms));
    return true;
}

const gb_tool gb_tool_process_start = {
    .name = GB_PROCESS_START_TOOL,
    .description =
        "Starts a server, a long build or a program that asks questions in the background, and "
        "returns its process_id at once. Use no & or nohup. It shares /workspace and localhost "
        "with "
        "commands. Then call process.read to see that it came up. It runs until it exits, "
        "process.signal ends it, or the run finishes or pauses.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "CODE_EXECUTION",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
