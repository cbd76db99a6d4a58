#include "worker/operations/templates/builds.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "worker/common/quotas.h"
#include "worker/operations/templates/build.h"
#include "worker/operations/templates/log.h"

#include <errno.h>
#include <string.h>

/* Of one tenant on one worker. */
#define RUNNING_MAX 4
#define STARTED_MAX 64

#define SILENT_MS (120 * 1000)

static const gb_metric ended = {"glovebox_template_builds_total", GB_COUNTER,
                                "Builds of templates that have ended.", "outcome"};

typedef struct job {
    gb_build build;
    struct job *next;
} job;

struct gb_builds {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    job *first; /* oldest first */
};

gb_builds *gb_builds_new(void)
{
    gb_builds *builds = gb_alloc(sizeof *builds);
    *builds = (gb_builds){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL};
    return builds;
}

static void end_all(gb_builds *builds)
{
    GB_LOCKED(&builds->lock);
    for (const job *at = builds->first; at; at = at->next)
        gb_cancel_fire(at->build.cancel);
    while (builds->first)
        pthread_cond_wait(&builds->changed, &builds->lock);
}

void gb_builds_free(gb_builds *builds)
{
    end_all(builds);
    free(builds);
}

/* The tenant's jobs that came before `self`. It needs the lock. */
static size_t count_earlier(const gb_builds *builds, const job *self)
{
    size_t count = 0;
    for (const job *at = builds->first; at && at != self; at = at->next)
        count += strcmp(at->build.principal.tenant_id, self->build.principal.tenant_id) == 0;
    return count;
}

static bool enter(gb_worker *worker, job *self, gb_error *err)
{
    gb_builds *builds = worker->builds;
    GB_LOCKED(&builds->lock);
    /* Clients know these words, and wait. */
    if (count_earlier(builds, self) >= STARTED_MAX) {
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "the tenant has the " GB_TOO_MANY_BUILDS ", which is %d: wait for one to end",
                     STARTED_MAX);
        return gb_quotas_count_refusal(worker->quotas, "template_builds");
    }
    job **link = &builds->first;
    while (*link)
        link = &(*link)->next;
    *link = self;
    return true;
}

static void await_turn(gb_builds *builds, const job *self)
{
    GB_LOCKED(&builds->lock);
    while (count_earlier(builds, self) >= RUNNING_MAX)
        pthread_cond_wait(&builds->changed, &builds->lock);
}

static void job_free(job *self)
{
    gb_cancel_free(self->build.cancel);
    json_decref(self->build.plan);
    json_decref(self->build.limits);
    free(self);
}

static void leave(gb_builds *builds, job *self)
{
    GB_LOCKED(&builds->lock);
    job **link = &builds->first;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    job_free(self);
    pthread_cond_broadcast(&builds->changed);
}

/* If even this fails, the sweep finds the build silent. */
static void record_failure(const gb_build *build, const gb_error *failure)
{
    GB_AUTO_BUFFER reason = {0};
    gb_error ignored;
    if (build->worker->self.stopping)
        gb_buffer_append_text(&reason, "the server stopped during the build: build it again");
    else
        gb_append_utf8(&reason, failure->message, strlen(failure->message));
    gb_db_run(
        build->worker->db,
        "UPDATE template_builds SET state = 'error', snapshot = NULL, memory_snapshot = NULL, "
        "failed_step = $2, reason = $3 WHERE build_id = $1 AND state = 'building'",
        GB_VALUES(GB_SQL_TEXT(build->id), GB_SQL_TEXT(*build->step ? build->step : NULL),
                  GB_SQL_TEXT(reason.data)),
        NULL, &ignored);
}

static void *work(void *argument)
{
    job *self = argument;
    gb_build *build = &self->build;
    gb_worker *worker = build->worker;
    gb_error err;
    await_turn(worker->builds, self);
    {
        GB_DB_FOR(build->principal.tenant_id);
        bool built = gb_build_carry_out(build, &err);
        if (!built)
            record_failure(build, &err);
        gb_metric_add(worker->metrics, &ended, built ? "ready" : "error", 1);
        GB_LOG(GB_INFO, "template.built", GB_TEXT("tenant", build->principal.tenant_id),
               GB_TEXT("template", build->name), GB_TEXT("build", build->id),
               GB_TEXT("run", build->run_id),
               GB_TEXT("outcome", built ? "ready" : gb_status_name(err.status)));
    }
    leave(worker->builds, self);
    return NULL;
}

static bool claim(gb_build *build, const char *template_id, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(build->worker->db,
                   "UPDATE template_builds SET state = 'building', alive_at = $3 WHERE "
                   "build_id = $1 AND template_id = $2 AND state = 'waiting' RETURNING limits",
                   GB_VALUES(GB_SQL_TEXT(build->id), GB_SQL_TEXT(template_id),
                             GB_SQL_NUMBER(gb_wall_ms())),
                   &rows, err))
        return false;
    if (!gb_rows_count(rows))
        return GB_FAIL(err, GB_NOT_FOUND, "the template has no such build that waits to start");
    build->limits = json_loads(gb_rows_text(rows, 0, 0), 0, NULL);
    return true;
}

static bool start_thread(job *self, gb_error *err)
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, work, self);
    if (errno) {
        gb_error_set_errno(err, GB_INTERNAL, "cannot start a thread");
        record_failure(&self->build, err);
        return false;
    }
    pthread_detach(thread);
    return true;
}

bool gb_build_start(gb_worker *worker, const gb_principal *principal, const gb_template *template,
                    const char *build_id, json_t *plan, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    if (!gb_build_plan_check(plan, err) || !gb_instance_admits(&worker->self, err))
        return false;
    job *self = gb_alloc(sizeof *self);
    self->build = (gb_build){worker, *principal, .plan = json_deep_copy(plan)};
    GB_SET_STRING(self->build.id, gb_is_id(build_id) ? build_id : "");
    GB_SET_STRING(self->build.name, template->named.name);
    if (!gb_cancel_new(&self->build.cancel, err) || !enter(worker, self, err)) {
        job_free(self);
        return false;
    }
    if (claim(&self->build, template->id, err) && start_thread(self, err))
        return true;
    leave(worker->builds, self);
    return false;
}

/* The state is read first, so that the log of a build that has ended is whole. */
bool gb_build_describe(gb_db *db, const gb_template *template, const char *build_id,
                       uint64_t skipped_lines, json_t **description, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    json_t *log;
    if (!gb_db_run(
            db,
            "SELECT state, failed_step, reason FROM template_builds WHERE build_id = $1 AND "
            "template_id = $2",
            GB_VALUES(GB_SQL_TEXT(gb_is_id(build_id) ? build_id : ""), GB_SQL_TEXT(template->id)),
            &rows, err))
        return false;
    if (!gb_rows_count(rows))
        return GB_FAIL(err, GB_NOT_FOUND, "the template has no such build");
    if (!gb_build_log_read(db, build_id, skipped_lines, &log, err))
        return false;
    *description =
        json_pack("{s:s, s:s*, s:s*, s:o}", "state", gb_rows_text(rows, 0, 0), "failed_step",
                  gb_rows_text(rows, 0, 1), "reason", gb_rows_text(rows, 0, 2), "log", log);
    return true;
}

static void list_ids(gb_builds *builds, gb_strings *ids)
{
    GB_LOCKED(&builds->lock);
    for (const job *at = builds->first; at; at = at->next)
        gb_strings_add(ids, at->build.id);
}

bool gb_builds_sweep(gb_worker *worker, gb_error *err)
{
    GB_AUTO_STRINGS ids = {0};
    int64_t now_ms = gb_wall_ms();
    list_ids(worker->builds, &ids);
    for (size_t i = 0; i < ids.count; i++)
        if (!gb_db_run(worker->db,
                       "UPDATE template_builds SET alive_at = $2 WHERE build_id = $1 AND "
                       "state = 'building'",
                       GB_VALUES(GB_SQL_TEXT(ids.items[i]), GB_SQL_NUMBER(now_ms)), NULL, err))
            return false;
    return gb_db_run(worker->db,
                     "UPDATE template_builds SET state = 'error', snapshot = NULL, "
                     "memory_snapshot = NULL, reason = 'the server failed during the build: build "
                     "it again' WHERE state = 'building' AND alive_at < $1",
                     GB_VALUES(GB_SQL_NUMBER(now_ms - SILENT_MS)), NULL, err);
}
