#include "worker/egress/followers.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"
#include "wire/client/processes.h"
#include "worker/egress/journal.h"
#include "worker/runs/placements.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

typedef struct follower {
    struct follower *next;
    const gb_followers *all;
    gb_handle sandbox;
    gb_process_link link;
    gb_broker_listener *listener; /* or NULL; under the lock */
    bool lacks_listener;          /* that it needs; likewise */
    gb_cancel *stop;
    pthread_t thread;
    unsigned count;
    _Atomic bool over;
} follower;

struct gb_followers {
    gb_db *db;
    const gb_instance *self;
    gb_roster *roster;
    gb_broker *broker;
    gb_metrics *metrics;
    pthread_mutex_t lock;
    follower *first;
};

typedef struct batch {
    follower *from;
    gb_decision_origin origin;
    const gb_egress_event *decisions;
    size_t count;
} batch;

static void follower_free(follower *one)
{
    if (one) {
        gb_broker_listener_free(one->listener);
        gb_process_link_release(&one->link);
        gb_cancel_free(one->stop);
    }
    free(one);
}

GB_DEFINE_AUTO(follower)

gb_followers *gb_followers_new(gb_db *db, const gb_instance *self, gb_roster *roster,
                               gb_broker *broker, gb_metrics *metrics)
{
    gb_followers *made = gb_alloc(sizeof *made);
    *made = (gb_followers){db, self, roster, broker, metrics, .lock = PTHREAD_MUTEX_INITIALIZER};
    return made;
}

static void reap(gb_followers *followers, bool all)
{
    GB_LOCKED(&followers->lock);
    for (follower **link = &followers->first, *one; (one = *link);)
        if (all || one->over) {
            gb_cancel_fire(one->stop);
            pthread_join(one->thread, NULL);
            *link = one->next;
            follower_free(one);
        } else {
            link = &one->next;
        }
}

void gb_followers_free(gb_followers *followers)
{
    if (followers)
        reap(followers, true);
    free(followers);
}

void gb_process_call_id(const gb_process_info *process, char id[GB_ID_SIZE])
{
    snprintf(id, GB_ID_SIZE, "%.*s", (int)strcspn(process->label, " "), process->label);
}

static bool store_each(gb_db *tx, void *context, gb_error *err)
{
    const batch *given = context;
    gb_metrics *metrics = given->from->all->metrics;
    for (const gb_egress_event *event = given->decisions; event < given->decisions + given->count;
         event++) {
        gb_journal_detail detail = {.traffic = event->traffic};
        if (event->is_end ? !gb_journal_complete(tx, metrics, &given->origin, &detail, err)
                          : !gb_journal_store(tx, metrics, &given->origin, given->from->count++,
                                              &event->decision, &detail, err))
            return false;
    }
    return true;
}

/* The label of a run's grant names its latest call, and then that call's tool. */
static const char *tool_of(const gb_process_info *process)
{
    const char *space = strchr(process->label, ' ');
    return space && strcmp(process->id, GB_RUN_GRANT_ID) == 0 ? space + 1 : GB_PROCESS_START_TOOL;
}

static bool store(void *context, const gb_process_info *process, const gb_egress_event *decisions,
                  size_t count, gb_error *err)
{
    follower *one = context;
    char call_id[GB_ID_SIZE];
    gb_process_call_id(process, call_id);
    batch given = {one,
                   {one->sandbox.tenant_id, one->sandbox.run_id, call_id, tool_of(process)},
                   decisions,
                   count};
    GB_DB_FOR(one->sandbox.tenant_id);
    return gb_db_transact(one->all->db, one->sandbox.environment_id, GB_DB_ORDINARY, store_each,
                          &given, err);
}

static void log_failure(const gb_handle *sandbox, const gb_error *err)
{
    if (err->status != GB_WORKSPACE_LOST)
        GB_LOG(GB_WARNING, "egress.not_followed", GB_TEXT("tenant", sandbox->tenant_id),
               GB_TEXT("run", sandbox->run_id), GB_TEXT("message", err->message));
}

static void *keep_following(void *argument)
{
    follower *one = argument;
    gb_error err;
    if (!gb_process_follow_decisions(&one->link, store, one, one->stop, &err))
        log_failure(&one->sandbox, &err);
    gb_process_link_release(&one->link);
    one->over = true;
    return NULL;
}

/* Under the lock. */
static follower *find(const gb_followers *followers, const char *environment_id)
{
    follower *one = followers->first;
    while (one && (one->over || strcmp(one->sandbox.environment_id, environment_id) != 0))
        one = one->next;
    return one;
}

static bool is_followed_here(gb_followers *followers, const char *environment_id)
{
    GB_LOCKED(&followers->lock);
    return find(followers, environment_id);
}

static bool needs_tending(gb_followers *followers, const char *environment_id)
{
    GB_LOCKED(&followers->lock);
    const follower *one = find(followers, environment_id);
    return !one || one->lacks_listener;
}

static bool start_following(gb_followers *followers, const gb_run *run, gb_error *err)
{
    if (is_followed_here(followers, run->sandbox.environment_id))
        return true;
    GB_AUTO(follower) *one = gb_alloc(sizeof *one);
    *one = (follower){.all = followers, .sandbox = run->sandbox, .link = GB_NO_PROCESS_LINK};
    gb_execution *port;
    if (!gb_roster_reach(followers->roster, run, &port, err) || !gb_cancel_new(&one->stop, err) ||
        !gb_db_run(followers->db,
                   "INSERT INTO followers VALUES ($1, $2, $3) "
                   "ON CONFLICT (environment_id) DO UPDATE SET worker_id = $3",
                   GB_VALUES(GB_SQL_TEXT(run->sandbox.environment_id), GB_SQL_TEXT(run->id),
                             GB_SQL_TEXT(followers->self->id)),
                   NULL, err) ||
        !gb_process_open_decisions(port, &run->sandbox, &one->link, err))
        return false;
    GB_LOCKED(&followers->lock);
    errno = pthread_create(&one->thread, NULL, keep_following, one);
    if (errno)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread");
    one->next = followers->first;
    followers->first = GB_TAKE(one);
    return true;
}

/* Gives `*listener`, which may be NULL, to the sandbox's follower. False if that has one. */
static bool give_listener(gb_followers *followers, const char *environment_id, bool failed,
                          gb_broker_listener **listener)
{
    GB_LOCKED(&followers->lock);
    follower *one = find(followers, environment_id);
    if (!one || one->listener)
        return false;
    one->listener = GB_TAKE(*listener);
    one->lacks_listener = failed;
    return true;
}

static bool start_listening(gb_followers *followers, const gb_run *run, gb_error *err)
{
    const char *environment_id = run->sandbox.environment_id;
    gb_broker_listener *listener = NULL;
    gb_execution *port;
    bool needed;
    if (!give_listener(followers, environment_id, false, &listener))
        return true;
    bool started = gb_broker_grants_exist(followers->db, &run->sandbox, &needed, err) &&
                   (!needed || (gb_roster_reach(followers->roster, run, &port, err) &&
                                gb_broker_listen(followers->broker, port, &run->sandbox, NULL,
                                                 &listener, err)));
    give_listener(followers, environment_id, !started, &listener);
    gb_broker_listener_free(listener);
    return started;
}

bool gb_followers_follow(gb_followers *followers, const gb_run *run, gb_error *err)
{
    return start_following(followers, run, err) && start_listening(followers, run, err);
}

void gb_followers_take_over(gb_followers *followers, const gb_run *run)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error err;
    if (!gb_db_run(followers->db, "SELECT 1 FROM followers WHERE environment_id = $1",
                   GB_VALUES(GB_SQL_TEXT(run->sandbox.environment_id)), &rows, &err) ||
        (gb_rows_count(rows) && !start_following(followers, run, &err)))
        log_failure(&run->sandbox, &err);
}

static bool tend(gb_followers *followers, const char *environment_id, const char *run_id,
                 gb_error *err)
{
    gb_run run = {0};
    if (!gb_run_find(followers->db, NULL, run_id, &run, err) && err->status != GB_NOT_FOUND)
        return false;
    gb_sandbox_state state = gb_run_sandbox_state(&run);
    if (strcmp(run.sandbox.environment_id, environment_id) != 0 ||
        (state != GB_SANDBOX_LIVE && state != GB_SANDBOX_RESERVED))
        return gb_db_run(followers->db, "DELETE FROM followers WHERE environment_id = $1",
                         GB_VALUES(GB_SQL_TEXT(environment_id)), NULL, err);
    gb_error failure; /* One sandbox that is out of reach must not keep the others waiting. */
    if (!gb_followers_follow(followers, &run, &failure))
        log_failure(&run.sandbox, &failure);
    return true;
}

bool gb_followers_tend(gb_followers *followers, gb_error *err)
{
    reap(followers, false);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(followers->db,
                   "SELECT environment_id, run_id FROM followers "
                   "WHERE worker_id = $1 OR worker_id NOT IN (SELECT worker_id FROM workers)",
                   GB_VALUES(GB_SQL_TEXT(followers->self->id)), &rows, err))
        return false;
    for (size_t i = 0; i < gb_rows_count(rows) && !followers->self->stopping; i++)
        if (needs_tending(followers, gb_rows_text(rows, i, 0)) &&
            !tend(followers, gb_rows_text(rows, i, 0), gb_rows_text(rows, i, 1), err))
            return false;
    return true;
}
