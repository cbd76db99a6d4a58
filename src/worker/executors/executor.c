#include "worker/executors/executor.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"
#include "ports/values.h"
#include "wire/status.h"
#include "worker/common/schema.h"
#include "worker/common/ticker.h"
#include "worker/runs/placements.h"

#define TICK_MS 200
#define SURVEY_MS 2000
#define VOUCH_MS_MAX (3600 * 1000)
#define SHUN_MS 60000

struct gb_executor {
    const gb_roster *roster;
    char *address;
    gb_execution *port, *survey_port; /* only the second says why it cannot be reached */
    gb_ticker *ticker;
    atomic_bool wanted, surveying;

    /* The ticker's own. */
    int64_t survey_at, vouch_at;
    gb_run_list placed; /* as last read, since a database that is away should cost no workspace */

    pthread_mutex_t lock;
    gb_executor_view view;
    int64_t silent_since, shunned_until;
    int64_t starting; /* sandboxes that this worker is waiting for */
    int64_t unseen;   /* and those that the status under way may be too early to list */
};

bool gb_executor_new(const gb_roster *roster, const char *address, gb_executor_identity *identity,
                     gb_executor **executor, gb_error *err)
{
    gb_executor_options options = GB_INIT(gb_executor_options, .address = address,
                                          .identity = identity, .caller_vouches = true);
    GB_AUTO(gb_execution) *survey_port = NULL;
    gb_execution *port;
    if (!gb_executor_open(&options, &survey_port, err))
        return false;
    options.discreet = true;
    if (!gb_executor_open(&options, &port, err))
        return false;
    *executor = gb_alloc(sizeof **executor);
    **executor = (gb_executor){roster, gb_copy_string(address), port, GB_TAKE(survey_port),
                               .lock = PTHREAD_MUTEX_INITIALIZER};
    return true;
}

void gb_executor_free(gb_executor *executor)
{
    gb_ticker_free(executor->ticker);
    gb_execution_free(executor->port);
    gb_execution_free(executor->survey_port);
    gb_run_list_release(&executor->placed);
    gb_executor_view_release(&executor->view);
    free(executor->address);
    free(executor);
}

const char *gb_executor_address(const gb_executor *executor)
{
    return executor->address;
}

gb_execution *gb_executor_port(const gb_executor *executor)
{
    return executor->port;
}

static void note_question(gb_executor *executor)
{
    GB_LOCKED(&executor->lock);
    executor->unseen = executor->starting;
}

static void note_answer(gb_executor *executor, json_t *status)
{
    GB_LOCKED(&executor->lock);
    if (executor->view.silent || !executor->view.status)
        GB_LOG(GB_INFO, "executor.reached", GB_TEXT("executor", executor->address));
    gb_executor_view_release(&executor->view);
    executor->view = (gb_executor_view){
        .status = json_deep_copy(status),
        .held = (int64_t)json_array_size(json_object_get(status, "sandboxes")) + executor->unseen};
}

static void note_silence(gb_executor *executor, int64_t asked_at, const gb_error *failure)
{
    GB_LOCKED(&executor->lock);
    gb_executor_view *view = &executor->view;
    if (!view->silent) {
        executor->silent_since = asked_at;
        GB_LOG(GB_ERROR, "executor.unreachable", GB_TEXT("executor", executor->address),
               GB_TEXT("message", failure->message));
    }
    int64_t timeout_ms = (int64_t)executor->roster->config->cluster.executor_timeout_seconds * 1000;
    bool lost = gb_now_ms() - executor->silent_since >= timeout_ms;
    if (lost && !view->lost)
        GB_LOG(GB_ERROR, "executor.lost", GB_TEXT("executor", executor->address));
    view->silent = true;
    view->lost = lost;
    view->failure = *failure;
}

/* Every worker vouches for every run, since a run can change workers between any two rounds. */
static bool vouch(gb_executor *executor)
{
    GB_AUTO_STRINGS ids = {0};
    for (size_t i = 0; i < executor->placed.count; i++)
        if (gb_run_sandbox_state(&executor->placed.items[i]) != GB_SANDBOX_ABANDONED)
            gb_strings_add(&ids, executor->placed.items[i].sandbox.environment_id);
    gb_error err; /* the next survey tries again, and shows an executor that is away */
    return !ids.count ||
           gb_executor_vouch(executor->port, gb_strings_vector(&ids), ids.count, &err);
}

/* A status without its list would pass for the loss of every sandbox. */
static bool ask_status(gb_executor *executor, json_t **status, gb_error *err)
{
    return gb_executor_status(executor->survey_port, status, err) &&
           (json_is_array(json_object_get(*status, "sandboxes")) ||
            GB_FAIL(err, GB_INTERNAL, "its status does not list its sandboxes"));
}

static void survey(gb_executor *executor)
{
    gb_db *db = executor->roster->db;
    int64_t now = gb_now_ms();
    executor->survey_at = now + SURVEY_MS;
    gb_error err; /* the worker's sweeps report a database that is away */
    gb_run_list placed;
    bool read = gb_placements_on_executor(db, executor->address, &placed, &err);
    if (read) {
        gb_run_list_release(&executor->placed);
        executor->placed = placed;
    }
    json_auto_t *status = NULL;
    int64_t asked_at = gb_now_ms();
    note_question(executor);
    if (!ask_status(executor, &status, &err)) {
        note_silence(executor, asked_at, &err);
        executor->survey_at = gb_now_ms() + SURVEY_MS / 4;
        return;
    }
    note_answer(executor, status);
    int64_t period_ms =
        (int64_t)GB_MIN(gb_member_number(status, "vouch_ms", SURVEY_MS), VOUCH_MS_MAX);
    executor->survey_at = now + GB_MIN(period_ms, SURVEY_MS);
    if (now >= executor->vouch_at && vouch(executor))
        executor->vouch_at = now + period_ms - SURVEY_MS;
    if (read)
        gb_placements_note_losses(db, &executor->placed, status, &err);
}

static void tick(void *context)
{
    gb_executor *executor = context;
    executor->surveying = true;
    if (executor->wanted && !executor->roster->self->stopping && gb_now_ms() >= executor->survey_at)
        survey(executor);
    executor->surveying = false;
}

bool gb_executor_watch(gb_executor *executor, bool wanted, gb_error *err)
{
    executor->wanted = wanted;
    if (wanted)
        return executor->ticker || gb_ticker_start(TICK_MS, tick, executor, &executor->ticker, err);
    if (executor->ticker && !executor->surveying) {
        gb_ticker_free(GB_TAKE(executor->ticker));
        gb_run_list_release(&executor->placed);
        GB_LOCKED(&executor->lock);
        gb_executor_view_release(&executor->view);
    }
    return true;
}

/* Each thread gets a copy, since jansson reads a reference count without a barrier. */
gb_executor_view gb_executor_look(gb_executor *executor, bool with_status)
{
    GB_LOCKED(&executor->lock);
    gb_executor_view view = executor->view;
    view.status = with_status ? json_deep_copy(view.status) : NULL;
    view.shunned = gb_now_ms() < executor->shunned_until;
    return view;
}

void gb_executor_view_release(gb_executor_view *view)
{
    json_decref(view->status);
    *view = (gb_executor_view){0};
}

/* It is counted at once, so that the next of a burst goes elsewhere. */
static void note_start(gb_executor *executor)
{
    GB_LOCKED(&executor->lock);
    executor->starting++;
    executor->unseen++;
    executor->view.held++;
}

static void note_outcome(gb_executor *executor, bool made)
{
    GB_LOCKED(&executor->lock);
    executor->starting--;
    executor->unseen -= !made;
    executor->view.held -= !made;
}

bool gb_executor_provision(gb_executor *executor, const gb_spec *spec, const gb_starter *starter,
                           gb_handle *handle, gb_error *err)
{
    note_start(executor);
    bool made = gb_start_sandbox(starter, executor->port, spec, handle, err);
    note_outcome(executor, made);
    return made;
}

static void note_removal(gb_executor *executor)
{
    GB_LOCKED(&executor->lock);
    executor->view.held = GB_MAX(executor->view.held - 1, 0);
}

bool gb_executor_destroy(gb_executor *executor, const gb_handle *handle, gb_error *err)
{
    note_removal(executor);
    return gb_destroy(executor->port, handle, err);
}

void gb_executor_shun(gb_executor *executor)
{
    GB_LOCKED(&executor->lock);
    executor->shunned_until = gb_now_ms() + SHUN_MS;
}
