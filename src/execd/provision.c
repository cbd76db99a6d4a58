/* Admitting a spec, and handing out a sandbox for it: from the pool, or newly booted. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "egress/policy.h"
#include "execd/headroom.h"
#include "execd/mechanisms/mechanism.h"
#include "execd/member.h"
#include "ports/values.h"

#include <inttypes.h>
#include <sys/eventfd.h>

/* The refill waits this long, so that it does not compete with a new run's first command. */
#define REFILL_DELAY_MS 50

static uint64_t count_places(const gb_fleet *fleet)
{
    uint64_t count = 0;
    for (const gb_member *member = fleet->members; member; member = member->next)
        count += gb_member_holds_place(member);
    return count;
}

bool gb_fleet_has_room(gb_fleet *fleet)
{
    const gb_sandbox_config *config = fleet->host->config;
    gb_error shortage;
    return (count_places(fleet) < config->max_sandboxes || gb_pool_find(fleet, NULL)) &&
           gb_headroom_check(fleet, &config->limits, &shortage);
}

/* The pool yields its places. */
static bool make_room(gb_fleet *fleet, gb_error *err)
{
    uint64_t count = count_places(fleet);
    if (count < fleet->host->config->max_sandboxes)
        return true;
    gb_member *spare = gb_pool_find(fleet, NULL);
    if (!spare)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "all %" PRIu64
                       " sandboxes (sandbox.max_sandboxes) are in use: finish a run, "
                       "or try again",
                       count);
    gb_member_end(spare, GB_KILL_CANCELLED, "displaced");
    return true;
}

/* Finds or starts a member for the spec. `image` is taken only to start one. */
static gb_member *admit(gb_fleet *fleet, const gb_spec *spec, int *image, gb_error *err)
{
    if (!gb_fleet_check_open(fleet, err) ||
        !gb_egress_policy_within(&spec->egress, &fleet->egress, err) ||
        !gb_fleet_check_epoch(fleet, spec->tenant_id, spec->run_id, spec->lease_epoch, err))
        return NULL;
    for (gb_member *member = fleet->members; member; member = member->next)
        if (gb_member_is_of_run(member, spec->tenant_id, spec->run_id) &&
            member->handle.lease_epoch < spec->lease_epoch)
            gb_member_reap(member, "stale_epoch");
    if (!gb_headroom_check(fleet, &spec->limits, err))
        return NULL;
    gb_member *member = gb_pool_find(fleet, spec);
    if (member)
        return member;
    gb_pool_drop_outdated(fleet);
    return make_room(fleet, err)
               ? gb_member_start(fleet, spec->image_digest, gb_take_fd(image), &spec->limits, err)
               : NULL;
}

static bool hand_out(gb_member *member, const gb_spec *spec, gb_error *err)
{
    if (!gb_sandbox_bind(&member->sandbox, spec)) {
        gb_error_set_errno(err, GB_EXECUTION_UNAVAILABLE, "the sandbox died as it was handed out");
        gb_member_end(member, GB_KILL_CANCELLED, "failed");
        return false;
    }
    int64_t life_ms = (int64_t)member->fleet->host->config->hard_cap_seconds * 1000;
    member->handle.created_at_ms = gb_wall_ms();
    member->handle.expires_at_ms = member->handle.created_at_ms + life_ms;
    member->expire_at = gb_now_ms() + life_ms;
    gb_member_put_off_reaping(member);
    eventfd_write(member->wake, 1);
    return true;
}

static bool await_boot(gb_member *member, gb_error *err)
{
    gb_fleet *fleet = member->fleet;
    while (member->stage == GB_BOOTING)
        if (!gb_wait_until(&fleet->changed, &fleet->mutex, member->boot_by) &&
            member->stage == GB_BOOTING)
            gb_member_end(member, GB_KILL_CANCELLED, "start_budget");
    if (member->stage == GB_READY)
        return true;
    if (member->failure.status == GB_EXECUTION_REJECTED)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "%s", member->failure.message);
    if (member->failure.status)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the sandbox did not start: %s",
                       member->failure.message);
    const gb_handle *handle = &member->handle;
    return gb_fleet_check_open(fleet, err) &&
           gb_fleet_check_epoch(fleet, handle->tenant_id, handle->run_id, handle->lease_epoch,
                                err) &&
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the sandbox did not start within %" PRIu64
                   " s (sandbox.start_budget_seconds): try again",
                   fleet->host->config->start_budget_seconds);
}

bool gb_fleet_provision(gb_fleet *fleet, const gb_spec *spec, gb_handle *handle, gb_error *err)
{
    int64_t started = gb_now_ms();
    GB_AUTO_CLOSE int image = -1;
    if (!gb_limits_check(&spec->limits, &fleet->host->config->ceilings, err) ||
        !gb_mechanism_check_limits(fleet->host, &spec->limits, err) ||
        !gb_host_open_image(fleet->host, spec->image_digest, &image, err))
        return false;
    GB_LOCKED(&fleet->mutex);
    gb_member *member = admit(fleet, spec, &image, err);
    if (!member)
        return false;
    member->claimed = true;
    member->references++;
    GB_SET_STRING(member->handle.environment_id, member->sandbox.id);
    GB_SET_STRING(member->handle.tenant_id, spec->tenant_id);
    GB_SET_STRING(member->handle.run_id, spec->run_id);
    member->handle.lease_epoch = spec->lease_epoch;

    bool ready = await_boot(member, err) && hand_out(member, spec, err);
    if (ready) {
        *handle = member->handle;
        GB_LOG(GB_INFO, "sandbox.provisioned", GB_TEXT("environment", handle->environment_id),
               GB_TEXT("tenant", spec->tenant_id), GB_TEXT("run", spec->run_id),
               GB_NUMBER("lease_epoch", spec->lease_epoch),
               GB_TEXT("from", image >= 0 ? "pool" : "boot"),
               GB_NUMBER("took_ms", gb_now_ms() - started));
    }
    fleet->refill_at = GB_MAX(fleet->refill_at, gb_now_ms() + REFILL_DELAY_MS);
    pthread_cond_broadcast(&fleet->changed);
    gb_member_release(member);
    return ready;
}
