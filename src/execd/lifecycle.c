#include "execd/lifecycle.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/boots.h"
#include "execd/pause.h"
#include "execd/snapshot.h"

#include <poll.h>
#include <sys/eventfd.h>

/* For the keeper to kill a running command and send its result. */
#define KEEPER_EXIT_TIMEOUT_MS 5000

static void fail(gb_environment *environment, const gb_error *err)
{
    GB_LOCKED(&environment->fleet->mutex);
    if (environment->stage >= GB_ENDING)
        return;
    GB_LOG(GB_ERROR, "sandbox.failed", GB_ABOUT(environment), GB_TEXT("message", err->message));
    environment->failure = *err;
    if (environment->stage == GB_BOOTING && !environment->claimed && !*environment->demand.tenant)
        environment->fleet->pool.retry_at = gb_now_ms() + GB_POOL_RETRY_MS;
    gb_environment_end(environment, GB_KILL_CANCELLED, "failed");
}

static void begin_grace(gb_environment *environment)
{
    uint64_t seconds = environment->fleet->host->config->keep_grace_seconds;
    environment->abandoned = true;
    environment->reap_at += (int64_t)seconds * 1000;
    GB_LOG(GB_WARNING, "sandbox.abandoned", GB_ABOUT(environment),
           GB_NUMBER("grace_seconds", seconds));
}

/* Applies the environment's deadlines, and gives the next one. False once it is to end. */
static bool review(gb_environment *environment, int64_t *next)
{
    GB_LOCKED(&environment->fleet->mutex);
    int64_t now = gb_now_ms();
    if (environment->stage == GB_BOOTING && environment->sandbox.booted &&
        !environment->sandbox.warming) {
        environment->stage = GB_READY;
        environment->boot_by = GB_NEVER;
        gb_boots_finish(environment);
        pthread_cond_broadcast(&environment->fleet->changed);
    }
    if (now >= environment->boot_by)
        gb_environment_end(environment, GB_KILL_CANCELLED, "start_budget");
    if (now >= environment->expire_at) {
        environment->fleet->expired += environment->stage < GB_ENDING;
        gb_environment_end(environment, GB_KILL_EXPIRED, "expired");
    }
    if (now >= environment->reap_at && environment->keep && !environment->abandoned)
        begin_grace(environment);
    if (now >= environment->reap_at)
        gb_environment_reap(environment, "not_vouched_for");
    *next = GB_MIN(environment->boot_by, GB_MIN(environment->expire_at, environment->reap_at));
    return environment->stage < GB_ENDING;
}

static bool is_queued(gb_environment *environment)
{
    GB_LOCKED(&environment->fleet->mutex);
    return environment->stage == GB_QUEUED;
}

static void join_boot_queue(gb_environment *environment)
{
    GB_LOCKED(&environment->fleet->mutex);
    gb_boots_dispatch(environment->fleet);
}

static void leave_boot_queue(gb_environment *environment)
{
    GB_LOCKED(&environment->fleet->mutex);
    gb_boots_finish(environment);
}

/* False if it is ended first. */
static bool await_boot_slot(gb_environment *environment)
{
    int64_t next;
    join_boot_queue(environment);
    while (review(environment, &next) && is_queued(environment))
        if (gb_wait_fd(environment->wake, POLLIN, next))
            eventfd_read(environment->wake, &(eventfd_t){0});
    return review(environment, &next);
}

static bool may_go_on(void *environment)
{
    return review(environment, &(int64_t){0});
}

static gb_capture_job *begin_capture(gb_environment *environment)
{
    GB_LOCKED(&environment->fleet->mutex);
    gb_capture_job *job = environment->capture;
    if (!job || job->begun)
        return NULL;
    job->begun = true;
    return job;
}

static void finish_capture(gb_environment *environment, gb_capture_job *job)
{
    GB_LOCKED(&environment->fleet->mutex);
    job->done = true;
    pthread_cond_broadcast(&environment->fleet->changed);
}

/* The client need not wait for the sandbox to go on. */
static void capture(gb_environment *environment, gb_capture_job *job)
{
    gb_sandbox *sandbox = &environment->sandbox;
    gb_error err;
    gb_sandbox_go_on(sandbox);
    if (!gb_snapshot_capture(sandbox, &job->options, job->stream, &job->info, &err))
        job->failure = err;
    else if (job->options.for_copies && job->info.memory)
        job->memory = gb_scratch_volume_share(sandbox->scratch);
    finish_capture(environment, job);
    gb_sandbox_go_on(sandbox);
    gb_scratch_volume_release(&sandbox->scratch);
}

static bool is_abandoned(gb_environment *environment)
{
    GB_LOCKED(&environment->fleet->mutex);
    return environment->abandoned;
}

/* Does what other threads have asked for. Returns whether that may have taken a while. */
static bool attend(gb_environment *environment)
{
    gb_sandbox *sandbox = &environment->sandbox;
    gb_error err; /* A sandbox that cannot be frozen is still reaped in time. */
    gb_capture_job *job = begin_capture(environment);
    if (job) {
        capture(environment, job);
        return true;
    }
    if (sandbox->booted)
        gb_scratch_volume_release(&sandbox->scratch);
    if (!is_abandoned(environment))
        gb_sandbox_go_on(sandbox);
    else if (!sandbox->paused && gb_sandbox_pause(sandbox, -1, &err))
        return gb_sandbox_stop(sandbox, &err);
    return false;
}

static bool serve(gb_environment *environment, gb_error *err)
{
    gb_sandbox *sandbox = &environment->sandbox;
    for (int64_t next; review(environment, &next);) {
        if (attend(environment))
            continue;
        struct pollfd watches[] = {
            {.fd = sandbox->paused ? -1 : sandbox->requests, .events = POLLIN},
            {.fd = environment->wake, .events = POLLIN},
            {.fd = sandbox->keeper_output.fd, .events = POLLIN},
            {.fd = sandbox->proxy_output.fd, .events = POLLIN}};
        poll(watches, GB_COUNT(watches), gb_poll_timeout(next));
        if (watches[1].revents)
            eventfd_read(environment->wake, &(eventfd_t){0});
        if (watches[2].revents || watches[3].revents)
            gb_sandbox_log_output(sandbox);
        if (watches[0].revents && !gb_sandbox_answer(sandbox, err))
            return false;
    }
    return true;
}

static void stop_keeper(gb_environment *environment)
{
    gb_sandbox *sandbox = &environment->sandbox;
    int64_t deadline = gb_now_ms() + KEEPER_EXIT_TIMEOUT_MS;
    gb_error over;
    gb_monitor_message end = {
        .kind = GB_MESSAGE_END, .reason = environment->end_reason, .evicted = environment->evicted};
    gb_sandbox_go_on(sandbox);
    if (sandbox->booted && gb_sandbox_notify(sandbox, end, -1))
        while (gb_now_ms() < deadline && gb_wait_fd(sandbox->requests, POLLIN, deadline) &&
               gb_sandbox_answer(sandbox, &over))
            continue;
}

/* Tries once. After a failure it waits one interval of the reaper. */
static bool try_to_destroy(gb_environment *environment)
{
    gb_fleet *fleet = environment->fleet;
    const gb_sandbox_config *config = fleet->host->config;
    gb_error err;
    bool survivors = false;
    bool destroyed = gb_sandbox_tear_down(&environment->sandbox, &survivors, &err);

    GB_LOCKED(&fleet->mutex);
    if (survivors && !environment->had_survivors) {
        environment->had_survivors = true;
        gb_environment_suspect(environment, "a process survived the sandbox",
                               &environment->failure);
    }
    if (destroyed)
        return true;
    fleet->destroy_failures++;
    bool alarming = ++environment->failed_destroys == config->destroy_failures_before_alert;
    fleet->alerts += alarming;
    GB_LOG(alarming ? GB_ALERT : GB_ERROR, "sandbox.destroy_failed", GB_ABOUT(environment),
           GB_NUMBER("attempts", environment->failed_destroys), GB_TEXT("message", err.message));
    pthread_cond_broadcast(&fleet->changed);
    int64_t again = gb_now_ms() + (int64_t)config->reaper_interval_seconds * 1000;
    while (gb_wait_until(&fleet->changed, &fleet->mutex, again))
        continue;
    return false;
}

static void remove_from_table(gb_environment *environment)
{
    gb_fleet *fleet = environment->fleet;
    GB_LOCKED(&fleet->mutex);
    if (environment->claimed)
        GB_LOG(GB_INFO, "sandbox.destroyed", GB_ABOUT(environment),
               GB_TEXT("cause", environment->end_cause));
    gb_environment **link = &fleet->environments;
    while (*link != environment)
        link = &(*link)->next;
    *link = environment->next;
    environment->stage = GB_GONE;
    gb_environment_release(environment);
    pthread_cond_broadcast(&fleet->changed);
}

static void *run_thread(void *argument)
{
    gb_environment *environment = argument;
    gb_error err;
    if (await_boot_slot(environment)) {
        gb_sandbox *sandbox = &environment->sandbox;
        if ((sandbox->restore.stream >= 0 ? gb_snapshot_build : gb_sandbox_build)(sandbox, &err) &&
            serve(environment, &err))
            stop_keeper(environment);
        else
            fail(environment, &err);
    }
    leave_boot_queue(environment);
    while (!try_to_destroy(environment))
        continue;
    remove_from_table(environment);
    return NULL;
}

gb_environment *gb_environment_start(gb_fleet *fleet, const char *digest, int image,
                                     const gb_limits *limits, bool root, gb_error *err)
{
    gb_environment *environment = gb_alloc(sizeof *environment);
    gb_sandbox_init(&environment->sandbox, fleet->host, image, limits);
    environment->sandbox.root = root;
    environment->fleet = fleet;
    environment->references = 1;
    environment->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    environment->digest = gb_copy_string(digest);
    environment->sandbox.digest = environment->digest;
    environment->sandbox.may_go_on = may_go_on;
    environment->sandbox.owner = environment;
    environment->boot_by = gb_now_ms() + (int64_t)fleet->host->config->start_budget_seconds * 1000;
    environment->expire_at = environment->reap_at = GB_NEVER;
    pthread_t thread;
    if (environment->wake < 0 || pthread_create(&thread, NULL, run_thread, environment) != 0) {
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "the executor is out of threads or descriptors");
        gb_close(&environment->sandbox.image);
        gb_environment_release(environment);
        return NULL;
    }
    pthread_detach(thread);
    environment->next = fleet->environments;
    fleet->environments = environment;
    return environment;
}
