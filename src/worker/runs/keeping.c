#include "worker/runs/keeping.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "worker/common/parallel.h"
#include "worker/runs/placements.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>

#define CALLS_END_MS 3000 /* for the cancelled calls of a lease that has ended */
#define STOP_MS 35000     /* less than `glovebox serve` waits for a worker */
#define RETRY_MS 3000
#define OPEN_CALL_MS 60000 /* after which a call with no end may be a dead worker's */
#define MARGIN_MS 60000    /* or a third of a short life */
#define AT_ONCE 4
#define ENDED "The sandbox ended"
#define NO_MEMORY "Its memory could not be"

#define THIS_SANDBOX " WHERE run_id = $1 AND environment_id = $2"
#define SANDBOX_OF(run) GB_SQL_TEXT((run)->id), GB_SQL_TEXT((run)->sandbox.environment_id)

/* The last worker to serve a run looks after it, and any does once that one has gone. */
#define LOOKED_AFTER                                                                               \
    "SELECT " GB_RUN_COLUMNS " FROM runs WHERE keep > 0 AND environment_id IS NOT NULL AND "       \
    "(worker_id = $1 OR worker_id NOT IN (SELECT worker_id FROM workers)) AND "

static const gb_metric saves = {"glovebox_keep_saves_total", GB_COUNTER,
                                "Tries at storing the sandbox of a run with keep.", "outcome"};

typedef enum occasion {
    IN_PASSING,
    BEFORE_SCRIPT,
    AT_STOP,
    LAST,
} occasion;

typedef struct saving {
    gb_snapshots *snapshots;
    gb_calls *calls; /* for LAST */
    occasion occasion;
    gb_run run;
    char snapshot_id[GB_ID_SIZE];
    gb_capture_info info;
    int64_t calls_begun; /* when the run was closed to calls */
    int64_t taken_at_ms;
    bool tried;
} saving;

static bool has_calls(gb_calls *calls, const gb_run *run)
{
    GB_LOCKED(&calls->lock);
    for (const gb_run_call *call = calls->first; call; call = call->next)
        if (strcmp(call->caller.run_id, run->id) == 0 &&
            strcmp(call->caller.principal->tenant_id, run->tenant_id) == 0)
            return true;
    return false;
}

static bool set_closing(gb_db *db, const gb_run *run, bool closing, gb_error *err)
{
    return gb_db_run(db, "UPDATE runs SET closing = $3" THIS_SANDBOX,
                     GB_VALUES(SANDBOX_OF(run), GB_SQL_NUMBER(closing)), NULL, err);
}

/* Other workers' calls show in the turns that they hold, and in the audit trail. */
static bool count_shared_calls(gb_db *db, const saving *self, int64_t *begun, int64_t *open,
                               gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT COUNT(*), COUNT(CASE WHEN duration_ms IS NULL AND started_at > $3 "
                   "THEN 1 END) + (SELECT COUNT(*) FROM turns WHERE run_id = $1) FROM audit "
                   "WHERE run_id = $1 AND EXISTS (SELECT 1 FROM workers WHERE worker_id <> $2)",
                   GB_VALUES(GB_SQL_TEXT(self->run.id), GB_SQL_TEXT(self->snapshots->self->id),
                             GB_SQL_NUMBER(gb_wall_ms() - OPEN_CALL_MS)),
                   &rows, err))
        return false;
    *begun = gb_rows_number(rows, 0, 0);
    *open = gb_rows_number(rows, 0, 1);
    return true;
}

/* Another worker may have admitted a call just before the mark, and recorded it just after. */
static bool check_still_closed(gb_db *db, const saving *self, gb_error *err)
{
    int64_t begun, open;
    return self->occasion != LAST || self->run.state != GB_RUN_ACTIVE ||
           (count_shared_calls(db, self, &begun, &open, err) &&
            (begun <= self->calls_begun ||
             GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "a call began while the snapshot was taken")));
}

/* A call is listed before it reads its run, so either it sees the mark or it is seen here. */
static bool close_to_calls(saving *self, gb_error *err)
{
    const gb_run *run = &self->run;
    gb_db *db = self->snapshots->db;
    if (run->state != GB_RUN_ACTIVE) {
        for (int64_t end = gb_now_ms() + CALLS_END_MS;
             has_calls(self->calls, run) && gb_now_ms() < end;)
            poll(NULL, 0, 10);
        return true;
    }
    int64_t elsewhere;
    if (!set_closing(db, run, true, err) ||
        !count_shared_calls(db, self, &self->calls_begun, &elsewhere, err))
        return false;
    return (!has_calls(self->calls, run) && elsewhere == 0) ||
           (set_closing(db, run, false, err) &&
            GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the run has a call in flight"));
}

/* A run that keeps only files cannot rest on the snapshot with memory that it began with, since
 * that would bring the old processes back. */
static bool read_mark(const saving *self, char mark[GB_MARK_SIZE], gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(
            self->snapshots->db,
            "SELECT saved_mark FROM runs" THIS_SANDBOX
            " AND saved_mark IS NOT NULL AND EXISTS (SELECT 1 FROM snapshots WHERE "
            "snapshots.snapshot_id = runs.snapshot_id AND memory <= $3)",
            GB_VALUES(SANDBOX_OF(&self->run), GB_SQL_NUMBER(self->run.keep == GB_KEEP_MEMORY)),
            &rows, err))
        return false;
    gb_set_string(mark, GB_MARK_SIZE, gb_rows_count(rows) ? gb_rows_text(rows, 0, 0) : "");
    return true;
}

/* It fails if the run has meanwhile lost this sandbox, or the snapshot that it still matches. */
static bool record(gb_db *db, void *context, gb_error *err)
{
    const saving *self = context;
    const gb_capture_info *info = &self->info;
    GB_AUTO_FREE char *problem =
        *info->why_no_memory ? gb_format(NO_MEMORY " saved: %s.", info->why_no_memory) : NULL;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!check_still_closed(db, self, err) ||
        !gb_db_run(db,
                   "UPDATE runs SET snapshot_id = $3, saved_at = $4, save_tried_at = $4, "
                   "saved_mark = COALESCE(NULLIF($5, ''), CASE WHEN $9 = 1 THEN saved_mark END), "
                   "save_problem = $6, saved_all = $7, closing = 0, "
                   "environment_id = CASE WHEN $7 = 0 THEN environment_id END, "
                   "sandbox_expires_at = CASE WHEN $7 = 0 THEN sandbox_expires_at END, "
                   "script_snapshot_id = CASE WHEN $8 = 1 THEN $3 WHEN $7 = 0 THEN "
                   "script_snapshot_id END" THIS_SANDBOX
                   " AND sandbox_expires_at > sandbox_created_at AND ($9 = 0 OR snapshot_id = $3) "
                   "RETURNING 1",
                   GB_VALUES(SANDBOX_OF(&self->run), GB_SQL_TEXT(self->snapshot_id),
                             GB_SQL_NUMBER(self->taken_at_ms), GB_SQL_TEXT(info->mark),
                             GB_SQL_TEXT(problem), GB_SQL_NUMBER(self->occasion == LAST),
                             GB_SQL_NUMBER(self->occasion == BEFORE_SCRIPT),
                             GB_SQL_NUMBER(info->unchanged)),
                   &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the run changed while its snapshot was taken: try again");
    return gb_snapshots_retire_unused(db, self->run.id, err);
}

static bool store(saving *self, gb_snapshot_writer *writer, gb_error *err)
{
    gb_capture_options options = {.memory = self->run.keep == GB_KEEP_MEMORY ? GB_MEMORY_IF_POSSIBLE
                                                                             : GB_WITHOUT_MEMORY};
    if (self->occasion == LAST && !close_to_calls(self, err))
        return false;
    self->tried = true;
    self->taken_at_ms = gb_wall_ms();
    if (!read_mark(self, options.unchanged_since, err) ||
        !gb_snapshot_take(writer, options, &self->info, err))
        return false;
    GB_SET_STRING(self->snapshot_id,
                  self->info.unchanged ? self->run.snapshot_id : gb_snapshot_writer_id(writer));
    return self->info.unchanged ? record(self->snapshots->db, self, err)
                                : gb_snapshot_commit(writer, record, self, err);
}

static void note_failure(const saving *self, const gb_error *failure)
{
    const gb_run *run = &self->run;
    bool lost = failure->status == GB_WORKSPACE_LOST;
    GB_AUTO_FREE char *problem = gb_format("Its last snapshot failed: %s.", failure->message);
    gb_error ignored;
    gb_db_run(
        self->snapshots->db,
        "UPDATE runs SET save_tried_at = $3, closing = 0, "
        "save_problem = COALESCE($4, save_problem)" THIS_SANDBOX,
        GB_VALUES(SANDBOX_OF(run), GB_SQL_NUMBER(gb_wall_ms()), GB_SQL_TEXT(lost ? NULL : problem)),
        NULL, &ignored);
    /* Both times at 0 mark the sandbox as given up, so its executor is not asked again. */
    if (lost && gb_run_sandbox_state(run) == GB_SANDBOX_ENDED)
        gb_db_run(self->snapshots->db,
                  "UPDATE runs SET sandbox_created_at = 0, sandbox_expires_at = 0" THIS_SANDBOX
                  " AND sandbox_expires_at = $3",
                  GB_VALUES(SANDBOX_OF(run), GB_SQL_NUMBER(run->sandbox.expires_at_ms)), NULL,
                  &ignored);
    if (lost)
        return;
    GB_LOG(GB_ERROR, "snapshot.failed", GB_TEXT("tenant", run->tenant_id), GB_TEXT("run", run->id),
           GB_TEXT("message", failure->message));
    gb_metric_add(self->snapshots->metrics, &saves, "failed", 1);
}

/* `id`, which may be NULL, gets that of the snapshot which now holds the sandbox. */
static bool save(gb_snapshots *snapshots, gb_calls *calls, const gb_run *run, occasion when,
                 char *id, gb_error *err)
{
    GB_DB_FOR(run->tenant_id);
    saving self = {snapshots, calls, .occasion = when};
    gb_snapshot_request request = {GB_SNAPSHOT_KEPT, .impatient = when == IN_PASSING};
    GB_AUTO(gb_snapshot_writer) *writer = NULL;
    if (!gb_snapshot_writer_open(snapshots, run, &request, &writer, err) ||
        !gb_snapshot_writer_refresh(writer, &self.run, err))
        return false;
    if (gb_run_state_is_final(self.run.state) ||
        strcmp(self.run.sandbox.environment_id, run->sandbox.environment_id) != 0)
        return true;
    if (when == LAST && self.run.state != run->state)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the run's state has changed: try again");
    if (!store(&self, writer, err)) {
        if (self.tried)
            note_failure(&self, err);
        return false;
    }
    if (id)
        gb_set_string(id, GB_ID_SIZE, self.snapshot_id);
    gb_snapshot_writer_free(GB_TAKE(writer));
    gb_metric_add(snapshots->metrics, &saves, self.info.unchanged ? "unchanged" : "stored", 1);
    gb_error left_to_the_sweep;
    if (!self.info.unchanged)
        gb_snapshots_purge(snapshots, run->id, &left_to_the_sweep);
    return true;
}

int64_t gb_keep_margin_ms(const gb_handle *sandbox)
{
    return GB_MIN(MARGIN_MS, (sandbox->expires_at_ms - sandbox->created_at_ms) / 3);
}

bool gb_keep_save(gb_snapshots *snapshots, const gb_run *run, gb_error *err)
{
    return save(snapshots, NULL, run, IN_PASSING, NULL, err);
}

bool gb_keep_save_last(gb_snapshots *snapshots, gb_calls *calls, const gb_run *run, gb_error *err)
{
    return save(snapshots, calls, run, LAST, NULL, err);
}

bool gb_keep_may_try(const gb_snapshots *snapshots, const gb_run *run)
{
    bool failed_last = run->save_tried_at_ms > run->saved_at_ms;
    return !snapshots->self->stopping &&
           (!failed_last || gb_wall_ms() - run->save_tried_at_ms >= RETRY_MS);
}

bool gb_keep_begin_script(gb_snapshots *snapshots, const gb_run *run, char id[GB_ID_SIZE],
                          gb_error *err)
{
    return save(snapshots, NULL, run, BEFORE_SCRIPT, id, err);
}

bool gb_keep_end_script(gb_snapshots *snapshots, const gb_run *run, const char *id, bool undo)
{
    /* Both times at 0 mark the sandbox as given up. */
    static const char go_back[] =
        "UPDATE runs SET snapshot_id = script_snapshot_id, script_snapshot_id = NULL, "
        "saved_mark = NULL, saved_all = 1, sandbox_created_at = 0, sandbox_expires_at = 0, "
        "save_problem = 'That is how it was before the script that was stopped for an approval, "
        "so the script can run again from the top.'" THIS_SANDBOX
        " AND script_snapshot_id = $3 RETURNING 1";
    static const char let_go[] = "UPDATE runs SET script_snapshot_id = NULL" THIS_SANDBOX
                                 " AND script_snapshot_id = $3 RETURNING 1";
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error ignored;
    return gb_db_run(snapshots->db, undo ? go_back : let_go,
                     GB_VALUES(SANDBOX_OF(run), GB_SQL_TEXT(id)), &rows, &ignored) &&
           gb_rows_count(rows) > 0;
}

/* The calls that were not over when the run was last saved, or -1 if that cannot be told. */
static int64_t count_later_calls(gb_db *db, const gb_run *run, const char *call_id)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error ignored;
    if (!gb_db_run(
            db,
            "SELECT COUNT(*) FROM audit WHERE run_id = $1 AND call_id <> $2 AND "
            "started_at + COALESCE(duration_ms, 0) > $3",
            GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_TEXT(call_id), GB_SQL_NUMBER(run->saved_at_ms)),
            &rows, &ignored))
        return -1;
    return gb_rows_number(rows, 0, 0);
}

bool gb_keep_check_saved(gb_db *db, const char *run_id, gb_error *err)
{
    GB_AUTO(gb_rows) *unsaved = NULL;
    gb_run run;
    if (!gb_db_run(db,
                   "SELECT 1 FROM runs WHERE run_id = $1 AND state = 'suspended' AND saved_all = 0",
                   GB_VALUES(GB_SQL_TEXT(run_id)), &unsaved, err))
        return false;
    if (gb_rows_count(unsaved) == 0)
        return true;
    return gb_run_find(db, NULL, run_id, &run, err) &&
           (count_later_calls(db, &run, "") == 0 ||
            GB_FAIL(err, GB_WORKSPACE_LOST,
                    "the run is suspended, but its sandbox had ended before its latest changes "
                    "could be stored: resume it to go on with %s",
                    run.saved_at_ms ? "what it had kept before"
                                    : "the workspace that it began with"));
}

/* `untold` is the last note, if no result has carried it, or NULL. A loss in it must not vanish. */
static void describe_pause(gb_buffer *text, const char *untold)
{
    const char *loss = untold ? strstr(untold, ENDED) : NULL;
    const char *end = loss ? strstr(loss, " Its ") : NULL;
    gb_buffer_append_text(text, "The sandbox was paused, and is back with its files.");
    if (end)
        gb_buffer_printf(text, " This came before the pause: %.*s", (int)(end - loss), loss);
}

static void describe_loss(gb_buffer *text, gb_db *db, const gb_run *run, const char *call_id)
{
    char when[GB_TIMESTAMP_SIZE];
    int64_t calls = count_later_calls(db, run, call_id);
    gb_buffer_printf(text, ENDED ", and is back as it was saved at %s. ",
                     gb_timestamp(run->saved_at_ms, when));
    if (calls == 0)
        gb_buffer_append_text(text, "No call had been made since, so only what background "
                                    "processes wrote after that is lost.");
    else if (calls < 0)
        gb_buffer_append_text(text, "All later changes are lost.");
    else
        gb_buffer_printf(text,
                         "All later changes are lost, with those of the last %" PRId64 " call%s.",
                         calls, calls == 1 ? "" : "s");
}

char *gb_keep_describe_restore(gb_db *db, const gb_run *run, const gb_restore_info *restored,
                               const char *call_id)
{
    if (!run->save_tried_at_ms || (!run->keep && !restored))
        return NULL;
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error ignored; /* the note then assumes the worst */
    bool known =
        gb_db_run(db, "SELECT saved_all, save_problem, restore_note FROM runs WHERE run_id = $1",
                  GB_VALUES(GB_SQL_TEXT(run->id)), &rows, &ignored) &&
        gb_rows_count(rows) > 0;
    gb_buffer text = {0};
    if (!restored)
        gb_buffer_append_text(&text, ENDED " with nothing saved, so its files are lost.");
    else if (!run->saved_at_ms)
        gb_buffer_append_text(&text, ENDED ", and is back as the run began. All that "
                                           "the run had changed is lost.");
    else if (known && gb_rows_number(rows, 0, 0))
        describe_pause(&text, gb_rows_text(rows, 0, 2));
    else
        describe_loss(&text, db, run, call_id);
    if (known && gb_rows_text(rows, 0, 1))
        gb_buffer_printf(&text, " %s", gb_rows_text(rows, 0, 1));
    if (restored && *restored->why_no_memory)
        gb_buffer_printf(&text, " " NO_MEMORY " restored: %s.", restored->why_no_memory);
    gb_buffer_append_text(&text, restored && restored->memory
                                     ? " Its processes run on, without their network access."
                                     : " Its processes and the interpreter's variables are gone.");
    return gb_buffer_take(&text);
}

bool gb_keep_tells_of_loss(const char *note)
{
    return strstr(note, ENDED) || strstr(note, NO_MEMORY);
}

bool gb_keep_find_suspended(gb_snapshots *snapshots, int64_t before_ms, int64_t lapsed_before_ms,
                            gb_run_list *runs, gb_error *err)
{
    return gb_runs_query(snapshots->db,
                         LOOKED_AFTER "state = 'suspended' AND state_changed_at <= "
                                      "CASE WHEN lease_expires_at IS NULL THEN $2 ELSE $3 END",
                         GB_VALUES(GB_SQL_TEXT(snapshots->self->id), GB_SQL_NUMBER(before_ms),
                                   GB_SQL_NUMBER(lapsed_before_ms)),
                         runs, err);
}

bool gb_keep_find_active(gb_snapshots *snapshots, gb_run_list *runs, gb_error *err)
{
    return gb_runs_query(
        snapshots->db, LOOKED_AFTER "state = 'active' AND sandbox_expires_at > sandbox_created_at",
        GB_VALUES(GB_SQL_TEXT(snapshots->self->id)), runs, err);
}

bool gb_keep_find_drained(gb_snapshots *snapshots, gb_run_list *runs, gb_error *err)
{
    return gb_runs_query(snapshots->db,
                         LOOKED_AFTER "state = 'active' AND sandbox_expires_at > $2 AND "
                                      "executor IN (SELECT address FROM drained_executors)",
                         GB_VALUES(GB_SQL_TEXT(snapshots->self->id), GB_SQL_NUMBER(gb_wall_ms())),
                         runs, err);
}

bool gb_keep_count_idle(gb_db *db, gb_calls *calls, int64_t *count, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    GB_AUTO_STRINGS busy = {0};
    if (!gb_db_run(db, "SELECT run_id FROM runs WHERE state = 'active' AND keep > 0", NULL, &rows,
                   err))
        return false;
    gb_calls_list(calls, &busy, NULL);
    *count = 0;
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        *count += !gb_strings_contain(&busy, gb_rows_text(rows, i, 0));
    return true;
}

typedef struct each_run {
    const gb_run_list *runs;
    void (*act)(void *context, const gb_run *run);
    void *context;
} each_run;

static void act_on(void *context, size_t index)
{
    const each_run *each = context;
    each->act(each->context, &each->runs->items[index]);
}

void gb_keep_for_each(const gb_run_list *runs, void (*act)(void *context, const gb_run *run),
                      void *context)
{
    gb_in_parallel(runs->count, AT_ONCE, act_on, &(each_run){runs, act, context});
}

static void save_at_stop(void *context, const gb_run *run)
{
    const saving *with = context;
    gb_error logged;
    save(with->snapshots, with->calls, run, run->state == GB_RUN_ACTIVE ? AT_STOP : LAST, NULL,
         &logged);
}

void gb_keep_save_all(gb_snapshots *snapshots, gb_calls *calls)
{
    snapshots->stop_by = gb_now_ms() + STOP_MS;
    GB_AUTO_RUNS runs = {0};
    gb_error err;
    if (gb_runs_query(snapshots->db, LOOKED_AFTER "state IN ('active', 'suspended')",
                      GB_VALUES(GB_SQL_TEXT(snapshots->self->id)), &runs, &err))
        gb_keep_for_each(&runs, save_at_stop, &(saving){snapshots, .calls = calls});
    else
        GB_LOG(GB_ERROR, "snapshot.failed", GB_TEXT("message", err.message));
}
