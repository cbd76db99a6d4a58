#include "worker/fronts/e2b/watchers.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/lock.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>

#define OF_SANDBOX_MAX 16 /* which leaves it file operations for the rest */
#define OF_TENANT_MAX 128
#define HELD_BYTES_MAX (256 * 1024)
#define LINGER_MS 60000 /* for the last events of one that has ended to be fetched */

typedef struct watcher {
    char id[GB_ID_SIZE], run_id[GB_ID_SIZE];
    gb_principal principal;
    char *user;
    gb_cancel *cancel;
    gb_e2b_watch watch;
    pthread_t thread;

    /* The rest is under the lock. */
    LIST_ENTRY(watcher) link;
    gb_buffer events; /* as JSON, each after a comma */
    int64_t ended_at; /* or 0 */
    gb_error failure;
} watcher;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watcher) all;

static bool hold(watcher *self, const json_t *events, gb_error *err)
{
    GB_LOCKED(&lock);
    for (size_t i = 0; i < json_array_size(events); i++) {
        gb_buffer_append_text(&self->events, ",");
        gb_json_append(&self->events, json_array_get(events, i));
    }
    return self->events.length <= HELD_BYTES_MAX ||
           GB_FAIL(err, GB_TOO_LARGE,
                   "the watch has ended, since its events were not fetched in time");
}

static void *collect(void *argument)
{
    watcher *self = argument;
    gb_error err = {0};
    for (bool going = true; going;) {
        json_auto_t *events = NULL;
        going =
            gb_e2b_watch_next(&self->watch, &events, &err) && events && hold(self, events, &err);
    }
    gb_e2b_watch_close(&self->watch, gb_cancel_fired(self->cancel) ? GB_OK : err.status);
    GB_LOCKED(&lock);
    self->failure = err;
    self->ended_at = gb_now_ms();
    return NULL;
}

static void free_watcher(watcher *self)
{
    gb_cancel_free(self->cancel);
    gb_buffer_release(&self->events);
    free(self->user);
    free(self);
}

/* For one that is out of the list. */
static void stop(watcher *self)
{
    gb_cancel_fire(self->cancel);
    pthread_join(self->thread, NULL);
    free_watcher(self);
}

/* Takes out one that ended before then. Those that have not count as ending in the far future. */
static watcher *take_ended_before(int64_t time)
{
    GB_LOCKED(&lock);
    watcher *one = LIST_FIRST(&all);
    while (one && (one->ended_at ? one->ended_at : GB_NEVER - 1) >= time)
        one = LIST_NEXT(one, link);
    if (one)
        LIST_REMOVE(one, link);
    return one;
}

static void stop_ended_before(int64_t time)
{
    for (watcher *one; (one = take_ended_before(time));)
        stop(one);
}

static bool start(watcher *self, gb_error *err)
{
    GB_LOCKED(&lock);
    size_t of_sandbox = 0, of_tenant = 0;
    for (const watcher *one = LIST_FIRST(&all); one; one = LIST_NEXT(one, link)) {
        of_sandbox += !one->ended_at && strcmp(one->run_id, self->run_id) == 0;
        of_tenant += strcmp(one->principal.tenant_id, self->principal.tenant_id) == 0;
    }
    if (of_sandbox >= OF_SANDBOX_MAX || of_tenant >= OF_TENANT_MAX)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "a sandbox may have %d watchers, and a tenant %d: stop one", OF_SANDBOX_MAX,
                       OF_TENANT_MAX);
    errno = pthread_create(&self->thread, NULL, collect, self);
    if (errno)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread");
    LIST_INSERT_HEAD(&all, self, link);
    return true;
}

bool gb_e2b_watcher_create(const gb_e2b_actor *actor, const json_t *asked, char id[GB_ID_SIZE],
                           gb_error *err)
{
    stop_ended_before(gb_now_ms() - LINGER_MS);
    watcher *self = gb_alloc(sizeof *self);
    gb_new_id(id);
    GB_SET_STRING(self->id, id);
    GB_SET_STRING(self->run_id, actor->caller.run_id);
    self->principal = *actor->caller.principal;
    gb_e2b_actor lasting = *actor;
    lasting.user = self->user = gb_copy_string(actor->user);
    bool opened = gb_cancel_new(&self->cancel, err);
    lasting.caller = (gb_caller){&self->principal, self->run_id, .cancel = self->cancel};
    opened = opened && gb_e2b_watch_open(&lasting, asked, &self->watch, err);
    if (opened && start(self, err))
        return true;
    if (opened)
        gb_e2b_watch_close(&self->watch, err->status);
    free_watcher(self);
    return false;
}

/* It needs the lock. */
static watcher *find(const char *run_id, const char *id, gb_error *err)
{
    for (watcher *one = LIST_FIRST(&all); one; one = LIST_NEXT(one, link))
        if (strcmp(one->id, id) == 0 && strcmp(one->run_id, run_id) == 0)
            return one;
    gb_error_set(err, GB_NOT_FOUND, "this worker has no such watcher");
    return NULL;
}

bool gb_e2b_watcher_fetch(const char *run_id, const char *id, json_t **events, gb_error *err)
{
    GB_LOCKED(&lock);
    watcher *self = find(run_id, id, err);
    if (!self)
        return false;
    if (!self->events.length && self->failure.status)
        return GB_FAIL(err, GB_NOT_FOUND, "the watcher has ended: %s", self->failure.message);
    GB_AUTO_FREE char *text = gb_format("[%s]", self->events.length ? self->events.data + 1 : "");
    gb_buffer_release(&self->events);
    *events = json_loads(text, 0, NULL);
    return true;
}

static watcher *take(const char *run_id, const char *id, gb_error *err)
{
    GB_LOCKED(&lock);
    watcher *self = find(run_id, id, err);
    if (self)
        LIST_REMOVE(self, link);
    return self;
}

bool gb_e2b_watcher_remove(const char *run_id, const char *id, gb_error *err)
{
    watcher *self = take(run_id, id, err);
    if (!self)
        return false;
    stop(self);
    return true;
}

void gb_e2b_watchers_stop(void)
{
    stop_ended_before(GB_NEVER);
}
