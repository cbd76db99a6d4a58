#include "worker/operations/templates/build.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "config/grants.h"
#include "worker/calls/audit.h"
#include "worker/egress/boundary.h"
#include "worker/executors/roster.h"
#include "worker/operations/e2b.h"
#include "worker/operations/runs.h"
#include "worker/operations/templates/cache.h"
#include "worker/operations/templates/origin.h"
#include "worker/operations/templates/steps.h"
#include "worker/runs/snapshots.h"

#include <stdio.h>
#include <string.h>

#define BUILD_SECONDS 3600
#define CLIENTS_DEFAULT_IMAGE "e2bdev/base"

static const gb_metric step_count = {"glovebox_template_steps_total", GB_COUNTER,
                                     "Steps of templates' builds.", "source"};

/* Stage 0 is the base, and stage N is the state after step N. */
typedef struct progress {
    gb_build *build;
    gb_build_sandbox sandbox;
    json_t *run; /* its settings */
    const json_t *steps;
    size_t last;
    char keys[GB_BUILD_STEPS_MAX + 1][GB_SHA256_SIZE];
    char base_digest[GB_IMAGE_DIGEST_SIZE]; /* if the run is to start from an image */
} progress;

static bool find_base(progress *self, gb_error *err)
{
    const gb_build *build = self->build;
    const char *image = gb_member_text(build->plan, "fromImage");
    char name[GB_ID_SIZE];
    if (!image)
        return gb_template_resolve(build->worker, &build->principal,
                                   gb_member_text(build->plan, "fromTemplate"), true, self->run,
                                   self->sandbox.settings, err);
    if (gb_roster_match_image(build->worker->roster, image, name, err))
        return json_object_set_new(self->run, "image", json_string(name)) == 0;
    bool is_default = strcmp(image, CLIENTS_DEFAULT_IMAGE) == 0 ||
                      strcmp(image, CLIENTS_DEFAULT_IMAGE ":latest") == 0;
    return err->status == GB_EXECUTION_REJECTED && is_default &&
           gb_template_choose_default(build->worker, build->principal.tenant_id, self->run, err);
}

static void hash(json_t *parts, char key[GB_SHA256_SIZE])
{
    GB_AUTO_FREE char *text = json_dumps(parts, JSON_COMPACT | JSON_SORT_KEYS);
    gb_sha256(text, strlen(text), key);
    json_decref(parts);
}

/* A step may give another result once it has the network, so the grant is part of each key. */
static bool compute_keys(progress *self, unsigned grant, gb_error *err)
{
    gb_worker *worker = self->build->worker;
    const char *image = gb_member_text(self->run, "image");
    gb_stored_snapshot snapshot;
    if (image ? !gb_roster_resolve_image(worker->roster, image, self->base_digest, err)
              : !gb_snapshot_find(worker->db, self->build->principal.tenant_id,
                                  gb_member_text(self->run, "snapshot"), &snapshot, NULL, err))
        return false;
    hash(json_pack("[s?, s, O, i]", image, image ? self->base_digest : snapshot.id,
                   self->sandbox.settings, (int)grant),
         self->keys[0]);
    for (size_t stage = 1; stage <= self->last; stage++) {
        const json_t *step = json_array_get(self->steps, stage - 1);
        hash(json_pack("[s, O, O, O?]", self->keys[stage - 1], json_object_get(step, "type"),
                       json_object_get(step, "args"), json_object_get(step, "filesHash")),
             self->keys[stage]);
    }
    return true;
}

/* Gives the first stage that has to be built, and starts the run from the one before. */
static bool use_cache(progress *self, size_t *first, gb_error *err)
{
    const gb_build *build = self->build;
    size_t usable = !gb_member_flag(build->plan, "force");
    while (usable && usable <= self->last &&
           !gb_member_flag(json_array_get(self->steps, usable - 1), "force"))
        usable++;
    for (*first = usable; *first; --*first) {
        char snapshot[GB_ID_SIZE];
        json_t *settings = NULL;
        if (!gb_build_cache_find(build->worker->db, build->principal.tenant_id, build->id,
                                 self->keys[*first - 1], snapshot, &settings, err))
            return false;
        if (settings) {
            json_decref(self->sandbox.settings);
            self->sandbox.settings = settings;
            json_object_del(self->run, "image");
            json_object_set_new(self->run, "snapshot", json_string(snapshot));
            break;
        }
    }
    return true;
}

/* Fails if the build has been deleted. */
static bool check_wanted(const gb_build *build, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(build->worker->db,
                     "UPDATE template_builds SET run_id = $2 WHERE build_id = $1 AND "
                     "state = 'building' RETURNING build_id",
                     GB_VALUES(GB_SQL_TEXT(build->id), GB_SQL_TEXT(build->run_id)), &rows, err) &&
           (gb_rows_count(rows) || GB_FAIL(err, GB_NOT_FOUND, "the build was deleted or given up"));
}

/* Even a build that is all cached has a run, so the tenant's policy and ceilings always apply. */
static bool start_run(progress *self, unsigned grant, gb_error *err)
{
    gb_build *build = self->build;
    GB_AUTO_TENANT_SETTINGS tenant =
        gb_boundary_tenant(build->worker->boundary, build->principal.tenant_id);
    json_t *limits = gb_template_limits(&tenant.limits, build->limits);
    json_object_set_new(limits, "wall_clock_seconds",
                        json_integer((json_int_t)tenant.ceilings.wall_clock_seconds));
    json_object_update_new(self->run,
                           json_pack("{s:b, s:o, s:i, s:i, s:s, s:{s:s, s:s}}", "root", true,
                                     "limits", limits, "deadline_seconds", BUILD_SECONDS,
                                     "lease_seconds", 300, "on_workspace_loss", "fail", "labels",
                                     "template", build->name, "template_build", build->id));
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        if (grant & gb_grant_classes[i].bit)
            json_object_set_new(self->run, gb_grant_classes[i].argument, json_true());
    gb_run run;
    if (!gb_run_start(build->worker, &build->principal, self->run, NULL, &run, err))
        return false;
    GB_SET_STRING(build->run_id, run.id);
    if (json_object_get(self->run, "image") && strcmp(run.image_digest, self->base_digest) != 0)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the image has just changed: build again");
    return check_wanted(build, err);
}

/* `key` is as in gb_build_cache_store. The cache and replaced builds give way to one that is
 * needed.
 */
static bool store(progress *self, const char *key, bool needed, gb_error *err)
{
    const gb_build *build = self->build;
    const gb_build_sandbox *sandbox = &self->sandbox;
    gb_worker *worker = build->worker;
    const char *tenant_id = build->principal.tenant_id;
    if (gb_build_cache_store(worker, &sandbox->caller, build->id, key, sandbox->settings, err))
        return gb_build_cache_trim(worker, tenant_id, false, err);
    if (!needed) {
        gb_build_log_note(&self->sandbox.log, "This step is not cached, because %s", err->message);
        return true;
    }
    return err->status == GB_QUOTA_EXCEEDED &&
           gb_templates_expire(worker->db, tenant_id, gb_wall_ms(), true, err) &&
           gb_build_cache_trim(worker, tenant_id, true, err) &&
           gb_build_cache_store(worker, &sandbox->caller, build->id, key, sandbox->settings, err);
}

/* The values of variables may be secrets, and stay out of the log. */
static void announce(progress *self, size_t stage, bool cached)
{
    const json_t *step = json_array_get(self->steps, stage - 1);
    bool is_copy = gb_build_step_is(step, "COPY");
    gb_build_log_note(&self->sandbox.log, "%s[%zu/%zu] %s %s%s%s", cached ? "CACHED " : "", stage,
                      self->last, gb_member_text(step, "type"), gb_build_step_argument(step, 0),
                      is_copy ? " " : "", is_copy ? gb_build_step_argument(step, 1) : "");
    gb_metric_add(self->build->worker->metrics, &step_count, cached ? "cache" : "sandbox", 1);
}

static bool run_steps(progress *self, size_t first, gb_error *err)
{
    for (size_t stage = 1; stage < first; stage++)
        announce(self, stage, true);
    if (first <= self->last && !gb_build_prepare(&self->sandbox, err))
        return false;
    for (size_t stage = GB_MAX(first, 1); stage <= self->last; stage++) {
        const json_t *step = json_array_get(self->steps, stage - 1);
        snprintf(self->build->step, sizeof self->build->step, "%zu", stage);
        announce(self, stage, false);
        if (!check_wanted(self->build, err) || !gb_build_step(&self->sandbox, step, err))
            return GB_WRAP(err, "step %zu, %s %.100s", stage, gb_member_text(step, "type"),
                           gb_build_step_argument(step, 0));
        bool is_costly = gb_build_step_is(step, "RUN") || gb_build_step_is(step, "COPY");
        if (is_costly && stage < self->last && !store(self, self->keys[stage], false, err))
            return false;
    }
    GB_SET_STRING(self->build->step, "finalize");
    return first > self->last || store(self, self->keys[self->last], true, err);
}

/* The plan's start command replaces that of the base, and its ready command with it. */
static bool start_command(progress *self, gb_error *err)
{
    json_t *plan = self->build->plan, *settings = self->sandbox.settings;
    if (json_object_get(plan, "startCmd")) {
        json_object_set(settings, "start", json_object_get(plan, "startCmd"));
        json_object_del(settings, "ready");
    }
    if (json_object_get(plan, "readyCmd"))
        json_object_set(settings, "ready", json_object_get(plan, "readyCmd"));
    if (!json_string_length(json_object_get(settings, "start")) &&
        !json_string_length(json_object_get(settings, "ready")))
        return true;
    gb_build_log_note(&self->sandbox.log, "Running the start command, until it is ready");
    return gb_build_start_command(&self->sandbox, err) && store(self, NULL, true, err);
}

static void end_run(const gb_build *build, gb_status outcome)
{
    json_auto_t *audited =
        json_pack("{s:s, s:s, s:O*, s:O*}", "template", build->name, "build_id", build->id,
                  "from_image", json_object_get(build->plan, "fromImage"), "from_template",
                  json_object_get(build->plan, "fromTemplate"));
    gb_error left_to_its_deadline;
    gb_run_act(build->worker, &build->principal,
               &(gb_run_request){GB_ACTION_FINISH, .run_id = build->run_id}, &left_to_its_deadline);
    gb_audit_refusal(build->worker, &(gb_caller){&build->principal, .run_id = build->run_id},
                     "templates.build", audited, outcome);
}

bool gb_build_carry_out(gb_build *build, gb_error *err)
{
    gb_worker *worker = build->worker;
    json_auto_t *run = json_object();
    const json_t *steps = json_object_get(build->plan, "steps");
    progress self = {
        build,
        {worker,
         {&build->principal, build->run_id, .cancel = build->cancel},
         json_pack("{s:s, s:{}}", "user", GB_TEMPLATE_USER, "env"),
         {worker->db, .build_id = build->id}},
        run,
        steps,
        .last = json_array_size(steps),
    };
    unsigned grant = gb_e2b_grant(worker, build->principal.tenant_id);
    size_t first;
    GB_SET_STRING(build->step, "base");
    bool built = find_base(&self, err) && compute_keys(&self, grant, err) &&
                 use_cache(&self, &first, err) && start_run(&self, grant, err) &&
                 run_steps(&self, first, err) && start_command(&self, err);
    if (*build->run_id)
        end_run(build, built ? GB_OK : err->status);
    built = built && gb_template_finish_build(worker->db, &build->principal, build->id,
                                              self.sandbox.settings, err);
    json_decref(self.sandbox.settings);
    gb_build_log_release(&self.sandbox.log);
    return built;
}
