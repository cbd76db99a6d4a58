#include "worker/operations/snapshots.h"

#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "worker/calls/admission.h"
#include "worker/calls/audit.h"
#include "worker/calls/restore.h"
#include "worker/calls/sandbox.h"
#include "worker/runs/snapshot_streams.h"

static bool check_name(const gb_config *config, const json_t *name, gb_error *err)
{
    (void)config;
    return gb_is_id(json_string_value(name)) ||
           GB_FAIL(err, GB_BAD_REQUEST, "name must be 1 to 63 letters, digits, \"-\" and \"_\"");
}

const gb_field gb_snapshot_settings_fields[] = {
    {"memory", GB_BOOLEAN, .about = "Also saves the running processes, or fails.",
     .optional = true},
    {"name", GB_STRING, .about = "Stands for its id. A snapshot with a name does not expire.",
     .optional = true, .check = check_name},
    {0},
};

bool gb_run_call_with_sandbox(gb_run_call *call,
                              bool (*attempt)(gb_run_call *call, void *context, gb_error *err),
                              void *context, gb_error *err)
{
    if (gb_run_call_provision(call, err) && attempt(call, context, err))
        return true;
    if (err->status == GB_WORKSPACE_LOST && !call->run.saved_at_ms)
        gb_error_set(
            err, GB_WORKSPACE_LOST,
            "the run's sandbox is gone, and its files with it, so there is nothing to copy");
    else if (gb_run_call_recover(call, err) && attempt(call, context, err))
        return true;
    return gb_run_call_explain(call, err);
}

typedef struct taking {
    const json_t *settings;
    gb_idempotency once;
    json_t *description;
} taking;

/* The key is looked up under the run's lock, since a repeat may come while the first is at work. */
static bool take(gb_run_call *call, void *context, gb_error *err)
{
    taking *self = context;
    gb_db *db = call->worker->db;
    gb_snapshot_request request = {GB_SNAPSHOT_REQUESTED, gb_member_text(self->settings, "name"),
                                   &self->once, .cancel = call->caller.cancel};
    gb_capture_options options = {.memory = gb_member_flag(self->settings, "memory")
                                                ? GB_MEMORY_REQUIRED
                                                : GB_WITHOUT_MEMORY};
    GB_AUTO(gb_snapshot_writer) *writer = NULL;
    gb_capture_info info;
    return gb_snapshot_writer_open(call->worker->snapshots, &call->run, &request, &writer, err) &&
           gb_snapshot_find_by_key(db, &self->once, &self->description, err) &&
           (self->description ||
            (gb_snapshot_take(writer, options, &info, err) &&
             gb_snapshot_commit(writer, NULL, NULL, err) &&
             gb_snapshot_find(db, call->run.tenant_id, gb_snapshot_writer_id(writer), NULL,
                              &self->description, err)));
}

bool gb_snapshot_create(gb_worker *worker, const gb_caller *caller, const json_t *settings,
                        json_t **description, gb_error *err)
{
    taking self = {.settings = settings};
    gb_run run;
    if (!gb_principal_require(caller->principal, GB_SCOPE_SANDBOX_EXECUTE, err) ||
        !gb_run_find(worker->db, caller->principal->tenant_id, caller->run_id, &run, err) ||
        !gb_idempotency_read(caller->idempotency_key, run.id, settings, &self.once, err) ||
        !gb_snapshot_find_by_key(worker->db, &self.once, &self.description, err))
        return false;
    if (!self.description) {
        gb_run_call *call = NULL;
        if (!gb_run_call_begin(worker, caller, GB_SNAPSHOT_CALL, settings, &call, err))
            return false;
        bool done = gb_run_call_with_sandbox(call, take, &self, err);
        if (done)
            gb_run_call_report_restore(call, self.description);
        gb_run_call_end(call, done ? GB_OK : err->status);
    }
    *description = self.description;
    return self.description != NULL;
}

bool gb_snapshot_remove(gb_worker *worker, const gb_principal *principal, const char *id_or_name,
                        json_t **description, gb_error *err)
{
    gb_stored_snapshot snapshot;
    json_auto_t *found = NULL;
    if (!gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, err) ||
        !gb_snapshot_find_for(worker->db, principal, id_or_name, &snapshot, &found, err) ||
        !gb_snapshot_delete(worker->snapshots, &snapshot, err))
        return false;
    GB_LOG(GB_INFO, "snapshot.deleted", GB_TEXT("tenant", snapshot.tenant_id),
           GB_TEXT("snapshot", snapshot.id), GB_TEXT("token", principal->token_id));
    /* The trail is by run, and this one may have ended long ago. */
    gb_principal owner = *principal;
    GB_SET_STRING(owner.tenant_id, snapshot.tenant_id);
    json_auto_t *audited = json_pack("{s:s}", "snapshot_id", snapshot.id);
    gb_audit_refusal(worker, &(gb_caller){&owner, .run_id = snapshot.run_id}, "snapshots.delete",
                     audited, GB_OK);
    *description = GB_TAKE(found);
    return true;
}
