#include "worker/operations/runs.h"

#include "artifacts/catalog/catalog.h"
#include "base/clock.h"
#include "base/error.h"
#include "config/grants.h"
#include "db/usage.h"
#include "ports/values.h"
#include "wire/client/processes.h"
#include "worker/calls/launch.h"
#include "worker/calls/sandbox.h"
#include "worker/calls/summary.h"
#include "worker/cluster/peers.h"
#include "worker/egress/boundary.h"
#include "worker/egress/consent.h"
#include "worker/executors/roster.h"
#include "worker/operations/run_origin.h"
#include "worker/runs/history.h"

#include <inttypes.h>
#include <string.h>

#define LABEL_NAME_MAX 63
#define APPROVAL_HOLD_SECONDS_MAX 3600
#define YEAR_SECONDS (366 * 24 * 3600)

static bool check_label_names(const gb_config *config, const json_t *labels, gb_error *err)
{
    (void)config;
    json_t *object = (json_t *)labels; /* jansson has no iterator over a constant */
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *name = json_object_iter_key(at);
        if (!*name || strlen(name) > LABEL_NAME_MAX || strchr(name, '='))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "a label's name must be 1 to %d bytes long, with no \"=\"",
                           LABEL_NAME_MAX);
    }
    return true;
}

static const char *const loss_choices[] = {"recreate", "fail", NULL};

static const gb_field limit_fields[] = {
    {"cpu_millicores", GB_INTEGER, .optional = true},
    {"memory_bytes", GB_INTEGER, .optional = true},
    {"pids_max", GB_INTEGER, .optional = true},
    {"workspace_bytes", GB_INTEGER, .optional = true},
    {"inodes_max", GB_INTEGER, .optional = true},
    {"wall_clock_seconds", GB_INTEGER, .about = "For each command.", .optional = true},
    {0},
};

const gb_field gb_run_settings_fields[] = {
    {"image", GB_STRING, .about = "The name of an installed image.", .optional = true, .minimum = 1,
     .maximum = GB_IMAGE_NAME_MAX},
    {"limits", GB_OBJECT, .about = "Each up to the operator's ceiling.", .optional = true,
     .members = limit_fields},
    {"root", GB_BOOLEAN,
     .about = "Commands may run as root, and all of / is writable. The policy must allow it.",
     .optional = true},
    {"deadline_seconds", GB_INTEGER, .about = "The run expires this long from now.",
     .optional = true, .minimum = 1, .maximum = YEAR_SECONDS},
    {"lease_seconds", GB_INTEGER, .about = "The lease lapses after this long with no call.",
     .optional = true, .minimum = 1, .maximum = 86400},
    {"labels", GB_OBJECT, .about = "For finding the run again.", .example = "{\"job\": \"42\"}",
     .optional = true, .maximum = 32,
     .element = &(const gb_field){.type = GB_STRING, .maximum = 256}, .check = check_label_names},
    {"env", GB_OBJECT,
     .about = "Variables for all that the run starts. They are never shown again.",
     .example = "{\"CI\": \"1\"}", .optional = true, .element = &gb_text_element,
     .check = gb_check_run_env},
    GB_RUN_ORIGIN_FIELDS,
    {"on_workspace_loss", GB_STRING, .about = "What a call does when the sandbox has gone.",
     .optional = true, .choices = loss_choices},
    {"network", GB_BOOLEAN,
     .about = "Every command, script and process may reach the hosts that the operator lists.",
     .optional = true},
    {"install_packages", GB_BOOLEAN, .about = "The same, for the package registries.",
     .optional = true},
    GB_CREDENTIALS_FIELD,
    {"approval_hold_seconds", GB_INTEGER,
     .about = "A call waits this long for its approval, and only then suspends the run.",
     .optional = true, .maximum = APPROVAL_HOLD_SECONDS_MAX},
    {"approve", GB_ARRAY, .about = "Classes approved for the whole run. Needs the approve scope.",
     .example = "[\"sandbox_network\"]", .optional = true, .maximum = GB_GRANT_CLASSES,
     .element = &(const gb_field){.type = GB_STRING, .choices = gb_grant_class_names}},
    {0},
};

static void choose_limits(const gb_limits *defaults, const json_t *asked, gb_limits *limits)
{
    for (const gb_limit_field *field = gb_limit_fields; field < gb_limit_fields + GB_LIMIT_COUNT;
         field++)
        gb_limit_set(limits, field,
                     gb_member_number(asked, field->name, gb_limit_get(defaults, field)));
}

/* The slot keeps other starts from overshooting the cap with this one. */
static bool admit(gb_worker *worker, const char *tenant_id, const gb_tenant_quotas *quotas,
                  gb_slot *slot, gb_error *err)
{
    GB_DB_FOR(tenant_id);
    uint64_t count;
    if (!gb_quotas_admit_run(worker->quotas, tenant_id, quotas, err) ||
        !gb_quotas_take_slot(worker->quotas, tenant_id, GB_WORK_START, NULL, slot, err) ||
        !gb_tenant_usage(worker->db, tenant_id, GB_TENANT_UNFINISHED_RUNS, &count, err))
        return false;
    if (count + slot->in_use <= quotas->max_runs)
        return true;
    gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                 "the tenant may have %" PRIu64
                 " runs that have not ended, which is tenants.max_runs: finish or cancel one, then "
                 "try again",
                 quotas->max_runs);
    return gb_quotas_count_refusal(worker->quotas, "max_runs");
}

static bool create(gb_worker *worker, const json_t *settings, const gb_idempotency *once,
                   gb_run *run, gb_error *err)
{
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(worker->boundary, run->tenant_id);
    GB_AUTO_SLOT slot = {0};
    const char *image = gb_member_text(settings, "image");
    GB_SET_STRING(run->image, image ? image : tenant.image);
    choose_limits(&tenant.limits, json_object_get(settings, "limits"), &run->limits);
    return gb_run_choose_origin(worker, settings, run, err) &&
           gb_run_check_allowed(run, &tenant, err) &&
           gb_consent_check_run(&tenant.egress, gb_grants_asked(settings), err) &&
           (*run->image_digest ||
            gb_roster_resolve_image(worker->roster, run->image, run->image_digest, err)) &&
           admit(worker, run->tenant_id, &tenant.quotas, &slot, err) &&
           gb_run_create(worker->db, &worker->self, run, settings, once, err);
}

bool gb_run_start(gb_worker *worker, const gb_principal *principal, const json_t *settings,
                  const char *idempotency_key, gb_run *run, gb_error *err)
{
    const gb_config *config = worker->config;
    const char *on_loss = gb_member_text(settings, "on_workspace_loss");
    int64_t deadline_ms = (int64_t)gb_member_number(settings, "deadline_seconds", 0) * 1000;
    *run = (gb_run){
        .root = gb_member_flag(settings, "root"),
        .fail_on_loss = on_loss && strcmp(on_loss, "fail") == 0,
        .created_at_ms = gb_wall_ms(),
        .lease_seconds =
            (int64_t)gb_member_number(settings, "lease_seconds", config->worker.lease_seconds),
    };
    run->deadline_at_ms = deadline_ms ? run->created_at_ms + deadline_ms : 0;
    GB_SET_STRING(run->tenant_id, principal->tenant_id);
    unsigned approved;
    gb_idempotency once;
    return gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err) &&
           gb_lending_check_run(worker->boundary, principal, settings, err) &&
           gb_consent_read_classes(principal, json_object_get(settings, "approve"), &approved,
                                   err) &&
           gb_idempotency_read(idempotency_key, run->tenant_id, settings, &once, err) &&
           gb_run_find_by_key(worker->db, &once, run, err) &&
           (*run->id || create(worker, settings, &once, run, err)) &&
           (!approved || gb_run_note_approver(worker->db, run, principal->token_id, err)) &&
           gb_consent_approve_run(worker->db, principal, run, approved, err);
}

bool gb_run_start_copy(gb_worker *worker, const json_t *settings, gb_run *run, gb_error *err)
{
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(worker->boundary, run->tenant_id);
    GB_AUTO_SLOT slot = {0};
    return gb_run_check_allowed(run, &tenant, err) &&
           admit(worker, run->tenant_id, &tenant.quotas, &slot, err) &&
           gb_run_create(worker->db, &worker->self, run, settings, &(gb_idempotency){0}, err);
}

/* Attaching comes first, so that a wrong id leaves the run and its workspace as they were. */
static bool attach(gb_artifacts *artifacts, const gb_principal *principal, const json_t *listed,
                   const gb_run *run, gb_error *err)
{
    GB_AUTO_STRINGS ids = {0};
    for (size_t i = 0; i < json_array_size(listed); i++)
        gb_strings_add(&ids, json_string_value(json_array_get(listed, i)));
    bool can_finish = run->state != GB_RUN_CANCELLED && run->state != GB_RUN_EXPIRED;
    return ids.count == 0 || !can_finish ||
           (gb_principal_require(principal, GB_SCOPE_ARTIFACT_WRITE, err) &&
            gb_artifacts_attach(artifacts, run->tenant_id, run->id, gb_strings_vector(&ids), err));
}

static bool find(gb_db *db, const gb_principal *principal, const gb_run_request *request,
                 gb_run *run, gb_error *err)
{
    bool for_operators =
        request->action == GB_ACTION_CANCEL || request->action == GB_ACTION_INTERRUPT;
    unsigned scopes = GB_SCOPE_SANDBOX_EXECUTE | (for_operators ? GB_SCOPE_OPERATOR : 0);
    const char *tenant_id = for_operators ? gb_principal_sees(principal) : principal->tenant_id;
    return gb_principal_require(principal, scopes, err) &&
           gb_run_find(db, tenant_id, request->run_id, run, err) &&
           gb_run_check_epoch(run, request->lease_epoch, err);
}

static bool interrupt(gb_worker *worker, const gb_run *run, gb_error *err)
{
    gb_execution *port;
    gb_error ignored; /* a sandbox that has gone, or that knows no processes, has no readers */
    if (!gb_peers_interrupt(worker->peers, run, err))
        return false;
    if (*run->sandbox.environment_id && gb_roster_reach(worker->roster, run, &port, &ignored))
        gb_process_interrupt(port, &run->sandbox, &ignored);
    return true;
}

bool gb_run_act(gb_worker *worker, const gb_principal *principal, const gb_run_request *request,
                gb_error *err)
{
    gb_run run;
    if (!find(worker->db, principal, request, &run, err))
        return false;
    switch (request->action) {
    case GB_ACTION_HEARTBEAT:
        return gb_run_check_active(&run, 0, err) && gb_lease_renew(worker->leases, &run, err);
    case GB_ACTION_INTERRUPT:
        return gb_run_check_active(&run, 0, err) &&
               gb_latest_command_note_interrupt(worker->db, &run, principal->token_id, err) &&
               interrupt(worker, &run, err);
    case GB_ACTION_SUSPEND:
        return gb_lease_end(worker->leases, &run, GB_RUN_SUSPENDED, err);
    case GB_ACTION_RESUME:
        return gb_lease_resume(worker->leases, &run, err);
    case GB_ACTION_FINISH:
        return attach(worker->artifacts, principal, request->attach, &run, err) &&
               gb_lease_end(worker->leases, &run, GB_RUN_FINISHED, err);
    case GB_ACTION_CANCEL:
        return gb_run_note_canceller(worker->db, &run, principal->token_id, err) &&
               gb_lease_end(worker->leases, &run, GB_RUN_CANCELLED, err);
    }
    abort();
}
