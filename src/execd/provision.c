#include "execd/provision.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "egress/policy.h"
#include "execd/lifecycle.h"
#include "execd/mechanisms/mechanism.h"
#include "execd/pool.h"
#include "execd/shares.h"
#include "ports/values.h"

#include <inttypes.h>
#include <sys/eventfd.h>

/* The refill waits this long, so that it does not compete with a new run's first command. */
#define REFILL_DELAY_MS 50

/* What a sandbox may take beyond the start budget, to unpack a snapshot. */
#define RESTORE_BUDGET_MS (10 * 60 * 1000)

/* The shares come first, since they make no system call for each sandbox. */
static bool check_room(const gb_fleet *fleet, const char *tenant, const gb_limits *limits,
                       gb_error *err)
{
    gb_supply supplies[GB_RESOURCES];
    return gb_headroom_measure_host(fleet->host, supplies, err) &&
           gb_shares_check(fleet, supplies, tenant, limits, err) && gb_headroom_check(fleet, err);
}

bool gb_fleet_has_room(const gb_fleet *fleet)
{
    gb_error shortage;
    return check_room(fleet, NULL, &fleet->host->config->limits, &shortage);
}

static bool check_egress(gb_fleet *fleet, const gb_spec *spec, gb_error *err)
{
    GB_LOCKED(&fleet->egress_mutex);
    return gb_egress_policy_within(&spec->egress, &fleet->egress, err);
}

static bool check_root(const gb_fleet *fleet, const gb_spec *spec, gb_error *err)
{
    const gb_host *host = fleet->host;
    if (spec->root && !host->mechanism->has_root)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the mechanism %s has no root: use gvisor",
                       gb_mechanism_names[host->config->mechanism]);
    return !spec->root || fleet->allows_root ||
           GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "the executor allows no root: its configuration needs policy.root: allow");
}

/* Finds or starts an environment for the spec. `image` is taken only to start one. */
static gb_environment *admit(gb_fleet *fleet, const gb_spec *spec, bool restores, int *image,
                             gb_error *err)
{
    if (!gb_fleet_check_open(fleet, err) ||
        !gb_fleet_check_epoch(fleet, spec->tenant_id, spec->run_id, spec->lease_epoch, err))
        return NULL;
    for (gb_environment *each = fleet->environments; each; each = each->next)
        if (gb_environment_is_of_run(each, spec->tenant_id, spec->run_id) &&
            each->handle.lease_epoch < spec->lease_epoch)
            gb_environment_reap(each, "stale_epoch");
    if (!check_room(fleet, spec->tenant_id, &spec->limits, err)) {
        if (err->status == GB_EXECUTION_UNAVAILABLE)
            gb_shares_wait(fleet, spec->tenant_id, &spec->limits);
        return NULL;
    }
    gb_shares_served(fleet, spec->tenant_id);
    gb_environment *pooled = restores ? NULL : gb_pool_take(fleet, spec, *image);
    if (pooled)
        return pooled;
    gb_pool_trim(fleet, 1);
    return gb_environment_start(fleet, spec->image_digest, gb_take_fd(image), &spec->limits,
                                spec->root, err);
}

static bool hand_out(gb_environment *environment, const gb_spec *spec, gb_error *err)
{
    if (!gb_sandbox_bind(&environment->sandbox, spec)) {
        gb_error_set_errno(err, GB_EXECUTION_UNAVAILABLE, "the sandbox died as it was handed out");
        gb_environment_end(environment, GB_KILL_CANCELLED, "failed");
        return false;
    }
    int64_t life_ms = (int64_t)environment->fleet->host->config->hard_cap_seconds * 1000;
    environment->handle.created_at_ms = gb_wall_ms();
    environment->handle.expires_at_ms = environment->handle.created_at_ms + life_ms;
    environment->expire_at = gb_now_ms() + life_ms;
    gb_environment_put_off_reaping(environment);
    eventfd_write(environment->wake, 1);
    return true;
}

static bool await_boot(gb_environment *environment, gb_error *err)
{
    gb_fleet *fleet = environment->fleet;
    while (environment->stage < GB_READY)
        if (!gb_wait_until(&fleet->changed, &fleet->mutex, environment->boot_by) &&
            environment->stage < GB_READY)
            gb_environment_end(environment, GB_KILL_CANCELLED, "start_budget");
    if (environment->stage == GB_READY)
        return true;
    if (environment->failure.status == GB_EXECUTION_REJECTED)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "%s", environment->failure.message);
    if (environment->failure.status)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the sandbox did not start: %s",
                       environment->failure.message);
    const gb_handle *handle = &environment->handle;
    return gb_fleet_check_open(fleet, err) &&
           gb_fleet_check_epoch(fleet, handle->tenant_id, handle->run_id, handle->lease_epoch,
                                err) &&
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the sandbox did not start within %" PRIu64
                   " s (sandbox.start_budget_seconds): try again",
                   fleet->host->config->start_budget_seconds);
}

bool gb_fleet_provision(gb_fleet *fleet, const gb_spec *spec, gb_restore *restore,
                        gb_handle *handle, gb_error *err)
{
    int64_t started = gb_now_ms();
    GB_AUTO_CLOSE int image = -1;
    if (!gb_limits_check(&spec->limits, &fleet->host->config->ceilings, err) ||
        !gb_mechanism_check_limits(fleet->host, &spec->limits, err) ||
        !check_root(fleet, spec, err) ||
        !gb_host_open_image(fleet->host, spec->image_digest, &image, err) ||
        !check_egress(fleet, spec, err))
        return false;
    GB_LOCKED(&fleet->mutex);
    gb_environment *environment = admit(fleet, spec, restore, &image, err);
    if (!environment && err->status == GB_EXECUTION_UNAVAILABLE && gb_pool_give_way(fleet))
        environment = admit(fleet, spec, restore, &image, err);
    if (!environment)
        return false;
    bool had_to_wait = environment->stage != GB_READY;
    environment->claimed = true;
    environment->references++;
    GB_SET_STRING(environment->handle.environment_id, environment->sandbox.id);
    GB_SET_STRING(environment->handle.tenant_id, spec->tenant_id);
    GB_SET_STRING(environment->handle.run_id, spec->run_id);
    environment->handle.lease_epoch = spec->lease_epoch;
    environment->keep = spec->keep;
    if (restore) {
        environment->sandbox.restore = *restore;
        *restore = (gb_restore){.stream = -1};
        environment->boot_by += RESTORE_BUDGET_MS;
    }

    bool ready = await_boot(environment, err) && hand_out(environment, spec, err);
    if (ready) {
        *handle = environment->handle;
        if (restore)
            restore->info = environment->sandbox.restore.info;
        else
            gb_pool_note_use(fleet, spec, image >= 0 ? environment : NULL, had_to_wait);
        GB_LOG(GB_INFO, "sandbox.provisioned", GB_TEXT("environment", handle->environment_id),
               GB_TEXT("tenant", spec->tenant_id), GB_TEXT("run", spec->run_id),
               GB_NUMBER("lease_epoch", spec->lease_epoch),
               GB_TEXT("from", restore      ? "snapshot"
                               : image >= 0 ? "pool"
                                            : "boot"),
               GB_NUMBER("took_ms", gb_now_ms() - started));
    }
    fleet->pool.quiet_at = gb_now_ms() + REFILL_DELAY_MS;
    pthread_cond_broadcast(&fleet->changed);
    gb_environment_release(environment);
    return ready;
}
