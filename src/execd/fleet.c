#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/lock.h"
#include "base/log.h"
#include "egress/policy.h"
#include "execd/headroom.h"
#include "execd/mechanisms/mechanism.h"
#include "execd/member.h"
#include "wire/codec.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

/* The refill waits this long, so that it does not compete with a new run's first command. */
#define REFILL_DELAY_MS 50
#define DESTROY_PATIENCE_MS 60000

static bool any_may_yet_end(const gb_fleet *fleet)
{
    const gb_member *member = fleet->members;
    while (member && member->failed_destroys)
        member = member->next;
    return member;
}

static bool end_all(gb_fleet *fleet)
{
    GB_LOCKED(&fleet->mutex);
    fleet->stopping = true;
    pthread_cond_broadcast(&fleet->changed);
    for (gb_member *member = fleet->members; member; member = member->next)
        gb_member_end(member, GB_KILL_SERVICE_SHUTDOWN, "shutdown");
    int64_t deadline = gb_now_ms() + DESTROY_PATIENCE_MS;
    while (any_may_yet_end(fleet) && gb_wait_until(&fleet->changed, &fleet->mutex, deadline))
        continue;
    return !fleet->members;
}

bool gb_fleet_open(gb_host *host, const gb_egress_policy *egress, gb_fleet **fleet, gb_error *err)
{
    gb_fleet *made = gb_alloc(sizeof *made);
    made->host = host;
    made->egress = gb_egress_policy_copy(egress);
    pthread_mutex_init(&made->mutex, NULL);
    pthread_cond_init(&made->changed, NULL);
    bool watched = pthread_create(&made->pressure_watcher, NULL, gb_pressure_watch, made) == 0;
    if (!watched || pthread_create(&made->pool_keeper, NULL, gb_pool_keep, made) != 0) {
        end_all(made);
        if (watched)
            pthread_join(made->pressure_watcher, NULL);
        gb_fleet_free(made);
        return GB_FAIL(err, GB_INTERNAL, "cannot start a thread");
    }
    *fleet = made;
    return true;
}

void gb_fleet_set_egress(gb_fleet *fleet, const gb_egress_policy *egress)
{
    GB_LOCKED(&fleet->mutex);
    gb_egress_policy_release(&fleet->egress);
    fleet->egress = gb_egress_policy_copy(egress);
}

bool gb_fleet_stop(gb_fleet *fleet)
{
    bool empty = end_all(fleet);
    pthread_join(fleet->pool_keeper, NULL);
    pthread_join(fleet->pressure_watcher, NULL);
    return empty;
}

void gb_fleet_free(gb_fleet *fleet)
{
    gb_egress_policy_release(&fleet->egress);
    pthread_cond_destroy(&fleet->changed);
    pthread_mutex_destroy(&fleet->mutex);
    free(fleet);
}

static bool refuse_if_stopping(const gb_fleet *fleet, gb_error *err)
{
    return !fleet->stopping ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor is shutting down: try again");
}

static bool is_of_run(const gb_member *member, const char *tenant, const char *run)
{
    return strcmp(member->handle.tenant_id, tenant) == 0 && strcmp(member->handle.run_id, run) == 0;
}

static bool check_epoch(const gb_fleet *fleet, const char *tenant, const char *run, uint64_t epoch,
                        gb_error *err)
{
    for (const gb_member *member = fleet->members; member; member = member->next)
        if (is_of_run(member, tenant, run) && member->handle.lease_epoch > epoch)
            return GB_FAIL(err, GB_LEASE_LOST,
                           "lease epoch %" PRIu64 " is stale: the run is at epoch %" PRIu64, epoch,
                           member->handle.lease_epoch);
    return true;
}

static uint64_t count_places(const gb_fleet *fleet)
{
    uint64_t count = 0;
    for (const gb_member *member = fleet->members; member; member = member->next)
        count += gb_member_holds_place(member);
    return count;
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
    if (!refuse_if_stopping(fleet, err) ||
        !gb_egress_policy_within(&spec->egress, &fleet->egress, err) ||
        !check_epoch(fleet, spec->tenant_id, spec->run_id, spec->lease_epoch, err))
        return NULL;
    for (gb_member *member = fleet->members; member; member = member->next)
        if (is_of_run(member, spec->tenant_id, spec->run_id) &&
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

static void put_off_reaping(gb_member *member)
{
    /* Clients vouch four times an interval, and an orphan must be gone within two. */
    member->vouched_at = gb_now_ms();
    member->reap_at =
        member->vouched_at + (int64_t)member->fleet->host->config->reaper_interval_seconds * 1500;
}

static bool hand_out(gb_member *member, const gb_spec *spec, gb_error *err)
{
    json_auto_t *message = gb_spec_encode(spec);
    GB_AUTO_CLOSE int file = memfd_create("spec", MFD_CLOEXEC);
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, message);
    if (!gb_write_all(file, text.data, text.length) ||
        !gb_sandbox_notify(&member->sandbox, (gb_notice){.kind = GB_NOTICE_BIND}, file)) {
        gb_error_set_errno(err, GB_EXECUTION_UNAVAILABLE, "the sandbox died as it was handed out");
        gb_member_end(member, GB_KILL_CANCELLED, "failed");
        return false;
    }
    int64_t life_ms = (int64_t)member->fleet->host->config->hard_cap_seconds * 1000;
    member->handle.created_at_ms = gb_wall_ms();
    member->handle.expires_at_ms = member->handle.created_at_ms + life_ms;
    member->expire_at = gb_now_ms() + life_ms;
    put_off_reaping(member);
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
    return refuse_if_stopping(fleet, err) &&
           check_epoch(fleet, handle->tenant_id, handle->run_id, handle->lease_epoch, err) &&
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

static gb_member *find(const gb_fleet *fleet, const char *environment_id)
{
    gb_member *member = fleet->members;
    while (member && !(member->handle.created_at_ms &&
                       strcmp(member->handle.environment_id, environment_id) == 0))
        member = member->next;
    return member;
}

static bool check_owner(gb_member *member, const gb_handle *handle, gb_error *err)
{
    if (!is_of_run(member, handle->tenant_id, handle->run_id))
        return gb_member_suspect(member, "a handle named another tenant or run than its sandbox's",
                                 err);
    return handle->lease_epoch == member->handle.lease_epoch ||
           GB_FAIL(err, GB_LEASE_LOST, "the handle's lease epoch is not the sandbox's");
}

bool gb_fleet_pass(gb_fleet *fleet, const gb_handle *handle, gb_notice_kind kind, int connection,
                   gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    gb_member *member = find(fleet, handle->environment_id);
    if (!refuse_if_stopping(fleet, err) || (member && !check_owner(member, handle, err)) ||
        !check_epoch(fleet, handle->tenant_id, handle->run_id, handle->lease_epoch, err))
        return false;
    if (member)
        gb_pressure_check_volume(member);
    if (!member || member->stage != GB_READY)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has ended, and its workspace with it");
    if (!gb_disk_is_intact(&member->sandbox.disk))
        return gb_member_suspect(member, "the workspace's device or inode changed", err);
    return gb_sandbox_notify(&member->sandbox, (gb_notice){.kind = kind}, connection) ||
           GB_FAIL_ERRNO(err, errno == EPIPE ? GB_WORKSPACE_LOST : GB_EXECUTION_UNAVAILABLE,
                         "cannot reach the sandbox");
}

bool gb_fleet_destroy(gb_fleet *fleet, const gb_handle *handle, gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    gb_member *member = find(fleet, handle->environment_id);
    if (!member)
        return true;
    if (!check_owner(member, handle, err))
        return false;
    gb_member_end(member, GB_KILL_CANCELLED, "requested");
    member->references++;
    int64_t deadline = gb_now_ms() + DESTROY_PATIENCE_MS;
    while (member->stage != GB_GONE && !member->failed_destroys &&
           gb_wait_until(&fleet->changed, &fleet->mutex, deadline))
        continue;
    bool clean = member->stage == GB_GONE && !member->had_survivors;
    if (member->had_survivors)
        *err = member->failure;
    else if (!clean)
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "the sandbox could not be destroyed yet; the executor keeps trying");
    gb_member_release(member);
    return clean;
}

bool gb_fleet_vouch(gb_fleet *fleet, const char *environment_id, bool current)
{
    GB_LOCKED(&fleet->mutex);
    gb_member *member = find(fleet, environment_id);
    if (member && current)
        put_off_reaping(member);
    else if (member)
        gb_member_reap(member, "stale_epoch");
    return member && member->stage == GB_READY;
}

bool gb_fleet_status(gb_fleet *fleet, json_t **status, gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    if (!refuse_if_stopping(fleet, err))
        return false;
    json_t *sandboxes = json_array();
    int pooled = 0;
    for (gb_member *member = fleet->members; member; member = member->next) {
        pooled += !member->claimed && member->stage == GB_READY;
        if (member->handle.created_at_ms) {
            json_t *row = gb_handle_encode(&member->handle);
            json_object_set_new(row, "frozen", json_boolean(member->sandbox.frozen));
            json_array_append_new(sandboxes, row);
        }
    }
    const gb_sandbox_config *config = fleet->host->config;
    gb_error shortage;
    bool has_room = (count_places(fleet) < config->max_sandboxes || gb_pool_find(fleet, NULL)) &&
                    gb_headroom_check(fleet, &config->limits, &shortage);
    *status = json_pack("{s:s, s:i, s:b, s:I, s:o, s:I, s:I, s:I, s:I}", "mechanism",
                        gb_mechanism_names[config->mechanism], "pooled", pooled, "has_room",
                        has_room, "max_sandboxes", (json_int_t)config->max_sandboxes, "sandboxes",
                        sandboxes, "reaped", (json_int_t)fleet->reaped, "expired",
                        (json_int_t)fleet->expired, "destroy_failures",
                        (json_int_t)fleet->destroy_failures, "alerts", (json_int_t)fleet->alerts);
    return true;
}
