/* A fork captures a sandbox once, and starts each copy from that on the same executor. The capture
 * goes to the store only if some copy finds no room there, and that one starts at its first call.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "worker/calls/admission.h"
#include "worker/calls/restore.h"
#include "worker/calls/sandbox.h"
#include "worker/common/parallel.h"
#include "worker/egress/boundary.h"
#include "worker/egress/destinations.h"
#include "worker/operations/runs.h"
#include "worker/operations/snapshots.h"
#include "worker/runs/leases.h"
#include "worker/runs/sandboxes.h"
#include "worker/runs/snapshot_streams.h"

#include <string.h>

#define COPIES_MAX 64
#define AT_ONCE 8
#define RESERVATION_MS (10 * 60 * 1000)

const gb_field gb_fork_settings_fields[] = {
    {"count", GB_INTEGER, .about = "How many copies; 1 by default.", .optional = true, .minimum = 1,
     .maximum = COPIES_MAX},
    {"memory", GB_BOOLEAN, .about = "Also copies the running processes, or fails.",
     .optional = true},
    {0},
};

static const gb_metric copies_made = {"glovebox_fork_copies_total", GB_COUNTER,
                                      "Runs that forks have made.", "way"};

typedef struct copy {
    gb_run run;
    bool started;
    gb_error failure;
} copy;

typedef struct forking {
    gb_run_call *call;
    gb_memory_wish memory;
    gb_tenant_settings tenant;
    gb_capture *capture;
    gb_capture_info info;
    copy *copies;
    size_t count;
    const char *snapshot_id;
} forking;

static void release(forking *self)
{
    gb_capture_free(self->capture);
    gb_tenant_settings_release(&self->tenant);
    free(self->copies);
}

/* Only what is named here passes into a copy: no approval, grant, credential or port. */
static gb_run run_like(const gb_run *parent)
{
    gb_run run = {.limits = parent->limits,
                  .fail_on_loss = parent->fail_on_loss,
                  .created_at_ms = gb_wall_ms(),
                  .deadline_at_ms = parent->deadline_at_ms,
                  .lease_seconds = parent->lease_seconds,
                  .keep = parent->keep,
                  .root = parent->root};
    GB_SET_STRING(run.tenant_id, parent->tenant_id);
    GB_SET_STRING(run.image, parent->image);
    GB_SET_STRING(run.image_digest, parent->image_digest);
    return run;
}

static bool make_runs(forking *self, size_t wanted, gb_error *err)
{
    gb_worker *worker = self->call->worker;
    const gb_run *parent = &self->call->run;
    json_t *env = NULL;
    if (!gb_run_read_env(worker->db, parent, &env, err))
        return false;
    json_auto_t *settings =
        json_pack("{s:o, s:{s:s}}", "env", env, "labels", "forked_from", parent->id);
    self->copies = gb_alloc(wanted * sizeof *self->copies);
    while (self->count < wanted) {
        gb_run *run = &self->copies[self->count].run;
        *run = run_like(parent);
        if (!gb_run_start_copy(worker, settings, run, err))
            return false;
        self->count++;
        if (self->tenant.quotas.max_sandboxes &&
            !gb_placement_reserve(worker->db, run, self->tenant.quotas.max_sandboxes,
                                  RESERVATION_MS, err))
            return err->status == GB_EXECUTION_UNAVAILABLE &&
                   gb_quotas_count_refusal(worker->quotas, "max_sandboxes");
    }
    return true;
}

static bool capture(gb_run_call *call, void *context, gb_error *err)
{
    forking *self = context;
    gb_execution *port;
    return gb_snapshot_reach(call->worker->snapshots, &call->run, &port, err) &&
           gb_capture_take(port, &call->run.sandbox,
                           &(gb_capture_options){self->memory, .for_copies = true}, &self->capture,
                           &self->info, err);
}

static void start_copy(void *context, size_t index)
{
    forking *self = context;
    gb_worker *worker = self->call->worker;
    copy *one = &self->copies[index];
    const char *executor = self->call->run.executor;
    gb_spec spec = gb_run_spec(worker, &one->run, &self->tenant.egress.policy);
    GB_AUTO_FREE char *lists = gb_policy_to_text(&spec.egress);
    gb_handle handle;
    gb_restore_info info;
    gb_run now;
    GB_DB_FOR(one->run.tenant_id);
    if (!gb_capture_copy(self->capture, &spec, self->memory, &handle, &info, &one->failure))
        return;
    one->started = gb_placement_record(worker->db, &one->run, executor, &handle, lists,
                                       (gb_restoration){.continues = true}, &one->failure) &&
                   gb_run_find(worker->db, NULL, one->run.id, &now, &one->failure) &&
                   (strcmp(now.sandbox.environment_id, handle.environment_id) == 0 ||
                    GB_FAIL(&one->failure, GB_EXECUTION_UNAVAILABLE, "its executor is drained"));
    if (!one->started)
        gb_sandboxes_destroy(worker->sandboxes, executor, &handle);
}

static bool point_at_snapshot(gb_db *tx, void *context, gb_error *err)
{
    const forking *self = context;
    for (const copy *one = self->copies; one < self->copies + self->count; one++)
        if (!one->started && !gb_placement_start_from(tx, &one->run, self->snapshot_id, err))
            return false;
    return true;
}

static bool store_for_the_rest(forking *self, gb_error *err)
{
    size_t waiting = 0;
    for (const copy *one = self->copies; one < self->copies + self->count; one++) {
        if (!one->started && one->failure.status != GB_EXECUTION_UNAVAILABLE) {
            *err = one->failure;
            return false;
        }
        waiting += !one->started;
    }
    gb_worker *worker = self->call->worker;
    gb_snapshot_request request = {GB_SNAPSHOT_FOR_FORK, .cancel = self->call->caller.cancel};
    GB_AUTO(gb_snapshot_writer) *writer = NULL;
    if (waiting) {
        if (!gb_snapshot_writer_open(worker->snapshots, &self->call->run, &request, &writer, err))
            return false;
        self->snapshot_id = gb_snapshot_writer_id(writer);
        if (!gb_snapshot_write(writer, self->capture, &self->info, err) ||
            !gb_snapshot_commit(writer, point_at_snapshot, self, err))
            return false;
    }
    gb_metric_add(worker->metrics, &copies_made, "local", (double)(self->count - waiting));
    gb_metric_add(worker->metrics, &copies_made, "store", (double)waiting);
    return true;
}

static bool start_copies(forking *self, gb_error *err)
{
    gb_in_parallel(self->count, AT_ONCE, start_copy, self);
    return gb_run_call_check(self->call, err) && store_for_the_rest(self, err);
}

/* Their leases start now, since copying may have taken much of one. */
static bool describe(forking *self, json_t **reply, gb_error *err)
{
    gb_worker *worker = self->call->worker;
    json_auto_t *runs = json_array();
    for (copy *one = self->copies; one < self->copies + self->count; one++) {
        json_t *description = NULL;
        if (!gb_lease_renew(worker->leases, &one->run, err) ||
            !gb_run_describe(worker->db, NULL, one->run.id, &description, err))
            return false;
        json_array_append_new(runs, description);
    }
    *reply = json_pack("{s:O}", "runs", runs);
    gb_run_call_report_restore(self->call, *reply);
    return true;
}

static void cancel_copies(const forking *self)
{
    gb_error ignored; /* a copy that is left then lapses */
    for (size_t i = 0; i < self->count; i++)
        gb_lease_end(self->call->worker->leases, &self->copies[i].run, GB_RUN_CANCELLED, &ignored);
}

bool gb_run_fork(gb_worker *worker, const gb_caller *caller, const json_t *settings, json_t **reply,
                 gb_error *err)
{
    GB_CLEANUP(release)
    forking self = {.memory = gb_member_flag(settings, "memory") ? GB_MEMORY_REQUIRED
                                                                 : GB_WITHOUT_MEMORY};
    if (!gb_principal_require(caller->principal, GB_SCOPE_SANDBOX_EXECUTE, err) ||
        !gb_run_call_begin(worker, caller, GB_FORK_CALL, settings, &self.call, err))
        return false;
    self.tenant = gb_boundary_tenant(worker->boundary, self.call->run.tenant_id);
    /* The parent's sandbox comes first, so that the copies cannot take its place. */
    bool done = gb_run_call_provision(self.call, err) &&
                make_runs(&self, gb_member_number(settings, "count", 1), err) &&
                gb_run_call_with_sandbox(self.call, capture, &self, err) &&
                start_copies(&self, err) && describe(&self, reply, err);
    if (done)
        GB_LOG(GB_INFO, "run.forked", GB_TEXT("tenant", self.call->run.tenant_id),
               GB_TEXT("run", self.call->run.id), GB_NUMBER("copies", self.count));
    else
        cancel_copies(&self);
    gb_run_call_end(self.call, done ? GB_OK : err->status);
    return done || GB_WRAP(err, "no copy was made");
}
