#include "execd/member.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

/* For the keeper to kill a running command and send its result. */
#define FAREWELL_MS 5000
#define BOOT_RETRY_MS 5000

void gb_member_release(gb_member *member)
{
    if (--member->references)
        return;
    gb_close(&member->wake);
    free(member->digest);
    free(member);
}

bool gb_member_holds_place(const gb_member *member)
{
    return member->stage < GB_ENDING || member->failed_destroys;
}

bool gb_member_is_of_run(const gb_member *member, const char *tenant, const char *run)
{
    return strcmp(member->handle.tenant_id, tenant) == 0 && strcmp(member->handle.run_id, run) == 0;
}

void gb_member_put_off_reaping(gb_member *member)
{
    /* Clients vouch four times an interval, and an orphan must be gone within two. */
    member->vouched_at = gb_now_ms();
    member->reap_at =
        member->vouched_at + (int64_t)member->fleet->host->config->reaper_interval_seconds * 1500;
}

void gb_member_end(gb_member *member, gb_kill_reason reason, const char *cause)
{
    if (member->stage >= GB_ENDING)
        return;
    member->stage = GB_ENDING;
    member->end_reason = reason;
    member->end_cause = cause;
    eventfd_write(member->wake, 1);
    pthread_cond_broadcast(&member->fleet->changed);
}

void gb_member_reap(gb_member *member, const char *cause)
{
    if (member->stage >= GB_ENDING)
        return;
    member->fleet->reaped++;
    GB_LOG(GB_WARNING, "sandbox.reaped", GB_ABOUT(member), GB_TEXT("cause", cause),
           GB_NUMBER("unvouched_ms", member->vouched_at ? gb_now_ms() - member->vouched_at : 0));
    gb_member_end(member, GB_KILL_CANCELLED, cause);
}

bool gb_member_suspect(gb_member *member, const char *cause, gb_error *err)
{
    member->fleet->alerts++;
    GB_LOG(GB_ALERT, "sandbox.escape_suspected", GB_ABOUT(member), GB_TEXT("cause", cause));
    gb_member_end(member, GB_KILL_CANCELLED, "escape_suspected");
    return GB_FAIL(err, GB_SANDBOX_ESCAPE_SUSPECTED,
                   "%s; the sandbox is destroyed, and the operator alerted", cause);
}

static void fail(gb_member *member, const gb_error *err)
{
    GB_LOCKED(&member->fleet->mutex);
    if (member->stage >= GB_ENDING)
        return;
    GB_LOG(GB_ERROR, "sandbox.failed", GB_ABOUT(member), GB_TEXT("message", err->message));
    member->failure = *err;
    if (member->stage == GB_BOOTING)
        member->fleet->refill_at = gb_now_ms() + BOOT_RETRY_MS;
    gb_member_end(member, GB_KILL_CANCELLED, "failed");
}

/* Applies the member's deadlines, and gives the next one. False once it is to end. */
static bool review(gb_member *member, int64_t *next)
{
    GB_LOCKED(&member->fleet->mutex);
    int64_t now = gb_now_ms();
    if (member->stage == GB_BOOTING && member->sandbox.booted) {
        member->stage = GB_READY;
        member->boot_by = GB_NEVER;
        pthread_cond_broadcast(&member->fleet->changed);
    }
    if (now >= member->boot_by)
        gb_member_end(member, GB_KILL_CANCELLED, "start_budget");
    if (now >= member->expire_at) {
        member->fleet->expired += member->stage < GB_ENDING;
        gb_member_end(member, GB_KILL_EXPIRED, "expired");
    }
    if (now >= member->reap_at)
        gb_member_reap(member, "not_vouched_for");
    *next = GB_MIN(member->boot_by, GB_MIN(member->expire_at, member->reap_at));
    return member->stage < GB_ENDING;
}

static bool serve(gb_member *member, gb_error *err)
{
    gb_sandbox *sandbox = &member->sandbox;
    for (int64_t next; review(member, &next);) {
        struct pollfd watches[] = {{.fd = sandbox->requests, .events = POLLIN},
                                   {.fd = member->wake, .events = POLLIN},
                                   {.fd = sandbox->keeper_output.fd, .events = POLLIN},
                                   {.fd = sandbox->proxy_output.fd, .events = POLLIN}};
        poll(watches, GB_COUNT(watches), gb_poll_timeout(next));
        if (watches[1].revents)
            eventfd_read(member->wake, &(eventfd_t){0});
        if (watches[2].revents || watches[3].revents)
            gb_sandbox_log_output(sandbox);
        if (watches[0].revents && !gb_sandbox_answer(sandbox, err))
            return false;
    }
    return true;
}

static void take_leave(gb_member *member)
{
    gb_sandbox *sandbox = &member->sandbox;
    int64_t deadline = gb_now_ms() + FAREWELL_MS;
    gb_error over;
    gb_monitor_message end = {
        .kind = GB_MESSAGE_END, .reason = member->end_reason, .evicted = member->evicted};
    if (sandbox->booted && gb_sandbox_notify(sandbox, end, -1))
        while (gb_now_ms() < deadline && gb_wait_fd(sandbox->requests, POLLIN, deadline) &&
               gb_sandbox_answer(sandbox, &over))
            continue;
}

/* Tries once. After a failure it waits one interval of the reaper. */
static bool try_to_destroy(gb_member *member)
{
    gb_fleet *fleet = member->fleet;
    const gb_sandbox_config *config = fleet->host->config;
    gb_error err;
    bool survivors = false;
    bool destroyed = gb_sandbox_tear_down(&member->sandbox, &survivors, &err);

    GB_LOCKED(&fleet->mutex);
    if (survivors && !member->had_survivors) {
        member->had_survivors = true;
        gb_member_suspect(member, "a process survived the sandbox", &member->failure);
    }
    if (destroyed)
        return true;
    fleet->destroy_failures++;
    bool alarming = ++member->failed_destroys == config->destroy_failures_before_alert;
    fleet->alerts += alarming;
    GB_LOG(alarming ? GB_ALERT : GB_ERROR, "sandbox.destroy_failed", GB_ABOUT(member),
           GB_NUMBER("attempts", member->failed_destroys), GB_TEXT("message", err.message));
    pthread_cond_broadcast(&fleet->changed);
    int64_t again = gb_now_ms() + (int64_t)config->reaper_interval_seconds * 1000;
    while (gb_wait_until(&fleet->changed, &fleet->mutex, again))
        continue;
    return false;
}

static void depart(gb_member *member)
{
    gb_fleet *fleet = member->fleet;
    GB_LOCKED(&fleet->mutex);
    if (member->claimed)
        GB_LOG(GB_INFO, "sandbox.destroyed", GB_ABOUT(member), GB_TEXT("cause", member->end_cause));
    gb_member **link = &fleet->members;
    while (*link != member)
        link = &(*link)->next;
    *link = member->next;
    member->stage = GB_GONE;
    gb_member_release(member);
    pthread_cond_broadcast(&fleet->changed);
}

static void *live(void *argument)
{
    gb_member *member = argument;
    gb_error err;
    if (gb_sandbox_build(&member->sandbox, &err) && serve(member, &err))
        take_leave(member);
    else
        fail(member, &err);
    while (!try_to_destroy(member))
        continue;
    depart(member);
    return NULL;
}

gb_member *gb_member_start(gb_fleet *fleet, const char *digest, int image, const gb_limits *limits,
                           gb_error *err)
{
    gb_member *member = gb_alloc(sizeof *member);
    gb_sandbox_init(&member->sandbox, fleet->host, image, limits);
    member->fleet = fleet;
    member->references = 1;
    member->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    member->digest = gb_copy_string(digest);
    member->boot_by = gb_now_ms() + (int64_t)fleet->host->config->start_budget_seconds * 1000;
    member->expire_at = member->reap_at = GB_NEVER;
    pthread_t thread;
    if (member->wake < 0 || pthread_create(&thread, NULL, live, member) != 0) {
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "the executor is out of threads or descriptors");
        gb_close(&member->sandbox.image);
        gb_member_release(member);
        return NULL;
    }
    pthread_detach(thread);
    member->next = fleet->members;
    fleet->members = member;
    return member;
}
