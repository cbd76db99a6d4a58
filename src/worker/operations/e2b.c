#include "worker/operations/e2b.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "config/grants.h"
#include "egress/names.h"
#include "worker/calls/admission.h"
#include "worker/calls/audit.h"
#include "worker/calls/sandbox.h"
#include "worker/common/parallel.h"
#include "worker/egress/boundary.h"
#include "worker/egress/consent.h"
#include "worker/operations/runs.h"
#include "worker/operations/snapshots.h"
#include "worker/runs/placements.h"

#include <string.h>

#define LEASE_SECONDS 86400
#define RENEWAL_MS (3600 * 1000) /* before a lease would lapse */
#define START_SECONDS 300        /* for which a new sandbox lasts until it has started */
#define RESUMED_SECONDS 300      /* the least that one gets when it resumes by itself */
#define ENDING_AT_ONCE 8

static const gb_metric events = {"glovebox_e2b_sandboxes_total", GB_COUNTER,
                                 "What has happened to the sandboxes of E2B's clients.", "event"};

static int64_t after(uint64_t seconds)
{
    return gb_wall_ms() + (int64_t)seconds * 1000;
}

unsigned gb_e2b_grant(gb_worker *worker, const char *tenant_id)
{
    GB_AUTO_SETTINGS settings = gb_boundary_settings(worker->boundary, tenant_id);
    unsigned grant = 0;
    gb_error no_hosts;
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        if (gb_permission_of(&settings, i) == GB_PERMISSION_ALLOW &&
            gb_consent_check_run(&settings, gb_grant_classes[i].bit, &no_hosts))
            grant |= gb_grant_classes[i].bit;
    return grant;
}

static unsigned grant_for(gb_worker *worker, const char *tenant_id, const json_t *settings)
{
    return gb_member_flag(settings, "internet") ? gb_e2b_grant(worker, tenant_id) : 0;
}

gb_principal gb_e2b_owner(const gb_e2b_sandbox *sandbox)
{
    gb_principal owner = {.scopes = GB_SCOPE_SANDBOX_EXECUTE};
    GB_SET_STRING(owner.tenant_id, sandbox->tenant_id);
    GB_SET_STRING(owner.token_id, sandbox->token_id);
    return owner;
}

/* Takes `audited`. */
static void record(gb_worker *worker, const gb_principal *principal, const gb_e2b_sandbox *sandbox,
                   const char *name, json_t *audited)
{
    gb_audit_refusal(worker, &(gb_caller){principal, .run_id = sandbox->run_id}, name, audited,
                     GB_OK);
    json_decref(audited);
}

static bool act(gb_worker *worker, const gb_principal *principal, const gb_e2b_sandbox *sandbox,
                gb_run_action action, gb_error *err)
{
    gb_run_request request = {action, sandbox->run_id, .lease_epoch = sandbox->lease_epoch};
    return gb_run_act(worker, principal, &request, err);
}

static void cancel_run(gb_worker *worker, const gb_principal *principal, const char *run_id)
{
    gb_error ignored; /* it then ends when its time runs out, or its lease */
    if (gb_run_act(worker, principal, &(gb_run_request){GB_ACTION_CANCEL, .run_id = run_id},
                   &ignored))
        gb_e2b_delete(worker->db, run_id, &ignored);
}

/* A call that does nothing but see to it that the run has a sandbox. Takes `audited`. */
static bool provision(gb_worker *worker, gb_caller caller, const char *run_id, const char *name,
                      json_t *audited, gb_error *err)
{
    json_auto_t *arguments = audited;
    gb_run_call *call;
    caller.run_id = run_id;
    if (!gb_run_call_begin(worker, &caller, name, arguments, &call, err))
        return false;
    bool is_lost =
        *call->run.sandbox.environment_id && gb_run_sandbox_state(&call->run) != GB_SANDBOX_LIVE;
    bool done = is_lost ? gb_run_call_replace_sandbox(call, err) : gb_run_call_provision(call, err);
    gb_run_call_end(call, done ? GB_OK : err->status);
    return done;
}

/* E2B's clients time their own cells, so those get as long as the tenant's may. */
static bool complete_run(gb_worker *worker, const char *tenant_id, const json_t *settings,
                         json_t *run, gb_error *err)
{
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(worker->boundary, tenant_id);
    json_t *limits =
        json_pack("{s:I}", "wall_clock_seconds", (json_int_t)tenant.ceilings.wall_clock_seconds);
    json_object_update(limits, json_object_get(run, "limits"));
    json_object_update_new(run,
                           json_pack("{s:b, s:s, s:i, s:o, s:{s:s}}", "root", true, "keep",
                                     gb_keep_names[GB_KEEP_MEMORY], "lease_seconds", LEASE_SECONDS,
                                     "limits", limits, "labels", "front", "e2b"));
    unsigned grant = grant_for(worker, tenant_id, settings);
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        json_object_set_new(run, gb_grant_classes[i].argument,
                            json_boolean(grant & gb_grant_classes[i].bit));
    return gb_schema_validate(worker->config, gb_run_settings_fields, run, GB_BAD_REQUEST, err);
}

bool gb_e2b_create(gb_worker *worker, const gb_caller *caller, json_t *run, const json_t *settings,
                   gb_e2b_sandbox *sandbox, gb_error *err)
{
    const gb_principal *principal = caller->principal;
    const char *tenant_id = principal->tenant_id;
    json_auto_t *request = json_pack("[O, O]", run, settings);
    gb_idempotency once;
    if (!gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err) ||
        !gb_idempotency_read(caller->idempotency_key, tenant_id, request, &once, err))
        return false;
    if (gb_e2b_read(worker->db, tenant_id, GB_E2B_BY_KEY, once.key_sha256, sandbox, err))
        return gb_idempotency_match(&once, sandbox->request_sha256, err);
    gb_run made;
    if (err->status != GB_NOT_FOUND || !complete_run(worker, tenant_id, settings, run, err) ||
        !gb_run_start(worker, principal, run, NULL, &made, err))
        return false;
    uint64_t seconds = gb_member_number(settings, "timeout", 0);
    if (!gb_e2b_insert(worker->db, made.id, tenant_id, principal->token_id, settings, NULL,
                       after(START_SECONDS), &once, err) ||
        !provision(worker, *caller, made.id, "e2b.create",
                   json_pack("{s:s, s:I}", "template", gb_member_text(settings, "template"),
                             "timeout", (json_int_t)seconds),
                   err) ||
        !gb_e2b_read(worker->db, NULL, GB_E2B_BY_RUN, made.id, sandbox, err) ||
        !gb_e2b_set_end(worker->db, sandbox, after(seconds), err)) {
        cancel_run(worker, principal, made.id);
        return false;
    }
    gb_metric_add(worker->metrics, &events, "created", 1);
    return true;
}

bool gb_e2b_open(gb_worker *worker, const gb_principal *principal, const char *id,
                 gb_e2b_sandbox *sandbox, gb_error *err)
{
    return gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err) &&
           gb_e2b_read(worker->db, principal->tenant_id, GB_E2B_BY_ID, id, sandbox, err) &&
           (sandbox->state != GB_E2B_ENDED ||
            GB_FAIL(err, GB_NOT_FOUND, "the sandbox was not found, since it has ended"));
}

bool gb_e2b_check_running(const gb_e2b_sandbox *sandbox, gb_error *err)
{
    return sandbox->state == GB_E2B_RUNNING ||
           GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the sandbox is paused: connect to it to resume it");
}

static bool finish(gb_worker *worker, const gb_principal *principal, const gb_e2b_sandbox *sandbox,
                   gb_error *err)
{
    if (!act(worker, principal, sandbox, GB_ACTION_FINISH, err))
        return false;
    record(worker, principal, sandbox, "e2b.kill",
           json_pack("{s:b}", "timed_out", sandbox->is_overdue));
    gb_metric_add(worker->metrics, &events, sandbox->is_overdue ? "timed_out" : "killed", 1);
    return true;
}

bool gb_e2b_kill(gb_worker *worker, const gb_principal *principal, const gb_e2b_sandbox *sandbox,
                 gb_error *err)
{
    gb_e2b_sandbox any_lease = *sandbox;
    any_lease.lease_epoch = 0;
    return finish(worker, principal, &any_lease, err);
}

static bool set_keep(gb_worker *worker, const gb_e2b_sandbox *sandbox, bool memory, gb_error *err)
{
    return gb_run_set_keep(worker->db, sandbox->run_id, memory ? GB_KEEP_MEMORY : GB_KEEP_FILES,
                           err);
}

/* The record comes first, since a call after the last snapshot would count as lost work. */
static bool suspend(gb_worker *worker, const gb_principal *principal, gb_e2b_sandbox *sandbox,
                    bool memory, gb_error *err)
{
    record(worker, principal, sandbox, "e2b.pause",
           json_pack("{s:b, s:b}", "memory", memory, "timed_out", sandbox->is_overdue));
    if (!set_keep(worker, sandbox, memory, err))
        return false;
    if (!act(worker, principal, sandbox, GB_ACTION_SUSPEND, err)) {
        set_keep(worker, sandbox, true, &(gb_error){0});
        return false;
    }
    sandbox->state = GB_E2B_PAUSED;
    sandbox->is_overdue = false;
    gb_metric_add(worker->metrics, &events, "paused", 1);
    return gb_e2b_clear_end(worker->db, sandbox, err);
}

static bool suspend_overdue(gb_worker *worker, gb_e2b_sandbox *sandbox, gb_error *err)
{
    gb_principal owner = gb_e2b_owner(sandbox);
    return suspend(worker, &owner, sandbox, gb_member_flag(sandbox->settings, "auto_pause_memory"),
                   err);
}

bool gb_e2b_pause(gb_worker *worker, const gb_principal *principal, gb_e2b_sandbox *sandbox,
                  bool memory, gb_error *err)
{
    return gb_e2b_check_running(sandbox, err) && suspend(worker, principal, sandbox, memory, err);
}

bool gb_e2b_set_timeout(gb_worker *worker, const gb_principal *principal, gb_e2b_sandbox *sandbox,
                        uint64_t seconds, gb_error *err)
{
    if (!gb_e2b_check_running(sandbox, err) ||
        !gb_e2b_set_end(worker->db, sandbox, after(seconds), err))
        return false;
    record(worker, principal, sandbox, "e2b.timeout",
           json_pack("{s:I}", "timeout", (json_int_t)seconds));
    return true;
}

/* Another request may be resuming it too. One that finds no room is paused again. */
static bool resume(gb_worker *worker, const gb_caller *caller, gb_e2b_sandbox *sandbox,
                   uint64_t seconds, bool memory, gb_error *err)
{
    const gb_principal *principal = caller->principal;
    if ((sandbox->is_overdue && !suspend_overdue(worker, sandbox, err)) ||
        !gb_e2b_set_end(worker->db, sandbox, after(GB_MAX(seconds, START_SECONDS)), err))
        return false;
    bool is_first = act(worker, principal, sandbox, GB_ACTION_RESUME, err);
    if ((!is_first && err->status != GB_LEASE_LOST) ||
        !gb_e2b_read(worker->db, NULL, GB_E2B_BY_ID, sandbox->id, sandbox, err) ||
        (!memory && !set_keep(worker, sandbox, false, err)))
        return false;
    if (!provision(worker, *caller, sandbox->run_id, "e2b.resume",
                   json_pack("{s:I, s:b}", "timeout", (json_int_t)seconds, "memory", memory),
                   err)) {
        gb_error ignored;
        if (is_first)
            act(worker, principal, sandbox, GB_ACTION_SUSPEND, &ignored);
        if (!memory)
            set_keep(worker, sandbox, true, &ignored);
        return false;
    }
    gb_metric_add(worker->metrics, &events, "resumed", is_first);
    return set_keep(worker, sandbox, true, err) &&
           gb_e2b_set_end(worker->db, sandbox, after(seconds), err);
}

bool gb_e2b_connect(gb_worker *worker, const gb_caller *caller, gb_e2b_sandbox *sandbox,
                    uint64_t seconds, bool memory, gb_error *err)
{
    if (!sandbox->token_is_valid &&
        !gb_e2b_replace_tokens(worker->db, sandbox, caller->principal->token_id, err))
        return false;
    if (sandbox->state == GB_E2B_PAUSED)
        return resume(worker, caller, sandbox, seconds, memory, err);
    return sandbox->ends_at_ms >= after(seconds) ||
           gb_e2b_set_timeout(worker, caller->principal, sandbox, seconds, err);
}

bool gb_e2b_wake(gb_worker *worker, gb_cancel *cancel, gb_e2b_sandbox *sandbox, gb_error *err)
{
    if (sandbox->state != GB_E2B_PAUSED || !gb_member_flag(sandbox->settings, "auto_resume"))
        return gb_e2b_check_running(sandbox, err);
    gb_principal owner = gb_e2b_owner(sandbox);
    uint64_t seconds = gb_member_number(sandbox->settings, "timeout", 0);
    return resume(worker, &(gb_caller){&owner, .cancel = cancel}, sandbox,
                  GB_MAX(seconds, RESUMED_SECONDS), true, err);
}

/* A copy asks for the internet anew, under the present policy. */
static bool adopt_copy(gb_worker *worker, const gb_principal *principal,
                       const gb_e2b_sandbox *parent, const char *run_id, uint64_t seconds,
                       gb_e2b_sandbox *copy, gb_error *err)
{
    gb_db *db = worker->db;
    json_auto_t *contexts = NULL;
    if (!gb_e2b_insert(db, run_id, parent->tenant_id, principal->token_id, parent->settings,
                       parent->accounts, after(seconds), &(gb_idempotency){0}, err) ||
        !gb_run_set_held_grant(db, run_id, grant_for(worker, parent->tenant_id, parent->settings),
                               err) ||
        !gb_e2b_contexts_list(db, parent->run_id, &contexts, err))
        return false;
    for (size_t i = 0; i < json_array_size(contexts); i++)
        if (!gb_e2b_contexts_add(db, run_id, json_array_get(contexts, i), err))
            return false;
    return gb_e2b_read(db, NULL, GB_E2B_BY_RUN, run_id, copy, err);
}

bool gb_e2b_fork(gb_worker *worker, const gb_caller *caller, const gb_e2b_sandbox *sandbox,
                 uint64_t count, uint64_t seconds, gb_e2b_list *copies, gb_error *err)
{
    json_auto_t *settings = json_pack("{s:I, s:b}", "count", (json_int_t)count, "memory", true);
    json_auto_t *reply = NULL;
    gb_caller forker = *caller;
    forker.run_id = sandbox->run_id;
    if (!gb_e2b_check_running(sandbox, err) ||
        !gb_schema_validate(worker->config, gb_fork_settings_fields, settings, GB_BAD_REQUEST,
                            err) ||
        !gb_run_fork(worker, &forker, settings, &reply, err))
        return false;
    const json_t *runs = json_object_get(reply, "runs");
    *copies = (gb_e2b_list){gb_alloc(count * sizeof *copies->items), count};
    bool done = true;
    for (size_t i = 0; done && i < count; i++)
        done = adopt_copy(worker, caller->principal, sandbox,
                          gb_member_text(json_array_get(runs, i), "run_id"), seconds,
                          &copies->items[i], err);
    for (size_t i = 0; !done && i < count; i++)
        cancel_run(worker, caller->principal, gb_member_text(json_array_get(runs, i), "run_id"));
    gb_metric_add(worker->metrics, &events, "forked", done ? (double)count : 0);
    return done;
}

static bool fail_closed(gb_error *err)
{
    return GB_FAIL(err, GB_NOT_FOUND, "no such URL is open");
}

/* The protocol's own two ports need a token, which the ingress cannot check. */
static bool read_label(gb_worker *worker, const char *label, gb_e2b_sandbox *sandbox,
                       uint16_t *port, gb_error *err)
{
    size_t digits = strcspn(label, "-");
    if (!worker->config->worker.e2b_listen || !label[digits] ||
        !gb_port_read(label, digits, port) || *port == GB_E2B_ENVD_PORT ||
        *port == GB_E2B_INTERPRETER_PORT)
        return fail_closed(err);
    return gb_e2b_read(worker->db, NULL, GB_E2B_BY_ID, label + digits + 1, sandbox, err) &&
           (sandbox->token_is_valid || fail_closed(err));
}

bool gb_e2b_find_port(gb_worker *worker, const char *label, gb_run *run, uint16_t *port,
                      gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    return read_label(worker, label, &sandbox, port, err) &&
           (sandbox.state == GB_E2B_RUNNING || fail_closed(err)) &&
           gb_run_find(worker->db, NULL, sandbox.run_id, run, err);
}

bool gb_e2b_visit_port(gb_worker *worker, const char *label, gb_cancel *cancel, gb_run *run,
                       uint16_t *port, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    if (!read_label(worker, label, &sandbox, port, err))
        return false;
    if (!gb_e2b_wake(worker, cancel, &sandbox, err))
        return err->status == GB_RUN_NOT_ACTIVE && fail_closed(err);
    if (!gb_run_find(worker->db, NULL, sandbox.run_id, run, err))
        return false;
    /* It has been put away at the hard cap. */
    gb_principal owner = gb_e2b_owner(&sandbox);
    return gb_run_sandbox_state(run) == GB_SANDBOX_LIVE ||
           (provision(worker, (gb_caller){&owner, .cancel = cancel}, sandbox.run_id, "e2b.resume",
                      json_object(), err) &&
            gb_run_find(worker->db, NULL, sandbox.run_id, run, err));
}

typedef struct due {
    gb_worker *worker;
    gb_e2b_list sandboxes;
} due;

static void attend_to(void *context, size_t index)
{
    due *self = context;
    gb_worker *worker = self->worker;
    gb_e2b_sandbox *sandbox = &self->sandboxes.items[index];
    gb_principal owner = gb_e2b_owner(sandbox);
    gb_error err;
    if (worker->self.stopping)
        return;
    bool done = !sandbox->is_overdue ? act(worker, &owner, sandbox, GB_ACTION_HEARTBEAT, &err)
                : sandbox->state == GB_E2B_PAUSED ? suspend_overdue(worker, sandbox, &err)
                                                  : finish(worker, &owner, sandbox, &err);
    if (done || err.status == GB_LEASE_LOST || err.status == GB_RUN_NOT_ACTIVE)
        return;
    GB_LOG(GB_WARNING, "e2b.timeout_failed", GB_TEXT("tenant", sandbox->tenant_id),
           GB_TEXT("run", sandbox->run_id), GB_TEXT("message", err.message));
    /* One that cannot be stored runs on, and is tried again later. */
    if (sandbox->state == GB_E2B_PAUSED)
        gb_e2b_set_end(worker->db, sandbox, after(RESUMED_SECONDS), &err);
}

bool gb_e2b_keep_time(gb_worker *worker, gb_error *err)
{
    due self = {.worker = worker};
    if (!gb_e2b_read_due(worker->db, gb_wall_ms() + RENEWAL_MS, &self.sandboxes, err))
        return false;
    gb_in_parallel(self.sandboxes.count, ENDING_AT_ONCE, attend_to, &self);
    gb_e2b_list_release(&self.sandboxes);
    return true;
}
