#include "execd/table.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"

#include <inttypes.h>
#include <string.h>
#include <sys/eventfd.h>

bool gb_fleet_check_open(const gb_fleet *fleet, gb_error *err)
{
    return !fleet->stopping ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor is shutting down: try again");
}

bool gb_fleet_check_epoch(const gb_fleet *fleet, const char *tenant, const char *run,
                          uint64_t epoch, gb_error *err)
{
    for (const gb_environment *environment = fleet->environments; environment;
         environment = environment->next)
        if (gb_environment_is_of_run(environment, tenant, run) &&
            environment->handle.lease_epoch > epoch)
            return GB_FAIL(err, GB_LEASE_LOST,
                           "lease epoch %" PRIu64 " is stale: the run is at epoch %" PRIu64, epoch,
                           environment->handle.lease_epoch);
    return true;
}

void gb_environment_release(gb_environment *environment)
{
    if (--environment->references)
        return;
    gb_close(&environment->wake);
    free(environment->digest);
    free(environment);
}

bool gb_environment_holds_place(const gb_environment *environment)
{
    return environment->stage < GB_ENDING || environment->failed_destroys;
}

bool gb_environment_is_pooled(const gb_environment *environment)
{
    return !environment->claimed && environment->stage < GB_ENDING;
}

bool gb_environment_is_of_tenant(const gb_environment *environment, const char *tenant)
{
    return strcmp(environment->handle.tenant_id, tenant) == 0;
}

bool gb_environment_is_of_run(const gb_environment *environment, const char *tenant,
                              const char *run)
{
    return gb_environment_is_of_tenant(environment, tenant) &&
           strcmp(environment->handle.run_id, run) == 0;
}

void gb_environment_put_off_reaping(gb_environment *environment)
{
    /* Clients vouch four times an interval, and an orphan must be gone within two. */
    environment->vouched_at = gb_now_ms();
    environment->reap_at =
        environment->vouched_at +
        (int64_t)environment->fleet->host->config->reaper_interval_seconds * 1500;
    if (environment->abandoned)
        eventfd_write(environment->wake, 1);
    environment->abandoned = false;
}

void gb_environment_end(gb_environment *environment, gb_kill_reason reason, const char *cause)
{
    if (environment->stage >= GB_ENDING)
        return;
    environment->stage = GB_ENDING;
    environment->end_reason = reason;
    environment->end_cause = cause;
    eventfd_write(environment->wake, 1);
    pthread_cond_broadcast(&environment->fleet->changed);
}

void gb_environment_reap(gb_environment *environment, const char *cause)
{
    if (environment->stage >= GB_ENDING)
        return;
    environment->fleet->reaped++;
    GB_LOG(GB_WARNING, "sandbox.reaped", GB_ABOUT(environment), GB_TEXT("cause", cause),
           GB_NUMBER("unvouched_ms",
                     environment->vouched_at ? gb_now_ms() - environment->vouched_at : 0));
    gb_environment_end(environment, GB_KILL_CANCELLED, cause);
}

bool gb_environment_suspect(gb_environment *environment, const char *cause, gb_error *err)
{
    environment->fleet->alerts++;
    GB_LOG(GB_ALERT, "sandbox.escape_suspected", GB_ABOUT(environment), GB_TEXT("cause", cause));
    gb_environment_end(environment, GB_KILL_CANCELLED, "escape_suspected");
    return GB_FAIL(err, GB_SANDBOX_ESCAPE_SUSPECTED,
                   "%s; the sandbox is destroyed, and the operator alerted", cause);
}
