#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "egress/policy.h"
#include "execd/member.h"
#include "wire/codec.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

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

bool gb_fleet_check_open(const gb_fleet *fleet, gb_error *err)
{
    return !fleet->stopping ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor is shutting down: try again");
}

bool gb_fleet_check_epoch(const gb_fleet *fleet, const char *tenant, const char *run,
                          uint64_t epoch, gb_error *err)
{
    for (const gb_member *member = fleet->members; member; member = member->next)
        if (gb_member_is_of_run(member, tenant, run) && member->handle.lease_epoch > epoch)
            return GB_FAIL(err, GB_LEASE_LOST,
                           "lease epoch %" PRIu64 " is stale: the run is at epoch %" PRIu64, epoch,
                           member->handle.lease_epoch);
    return true;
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
    if (!gb_member_is_of_run(member, handle->tenant_id, handle->run_id))
        return gb_member_suspect(member, "a handle named another tenant or run than its sandbox's",
                                 err);
    return handle->lease_epoch == member->handle.lease_epoch ||
           GB_FAIL(err, GB_LEASE_LOST, "the handle's lease epoch is not the sandbox's");
}

bool gb_fleet_pass(gb_fleet *fleet, const gb_handle *handle, gb_message_kind kind, int connection,
                   gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    gb_member *member = find(fleet, handle->environment_id);
    if (!gb_fleet_check_open(fleet, err) || (member && !check_owner(member, handle, err)) ||
        !gb_fleet_check_epoch(fleet, handle->tenant_id, handle->run_id, handle->lease_epoch, err))
        return false;
    if (member)
        gb_pressure_check_volume(member);
    if (!member || member->stage != GB_READY)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has ended, and its workspace with it");
    if (!gb_disk_is_intact(&member->sandbox.disk))
        return gb_member_suspect(member, "the workspace's device or inode changed", err);
    return gb_sandbox_notify(&member->sandbox, (gb_monitor_message){.kind = kind}, connection) ||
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
        gb_member_put_off_reaping(member);
    else if (member)
        gb_member_reap(member, "stale_epoch");
    return member && member->stage == GB_READY;
}

bool gb_fleet_status(gb_fleet *fleet, json_t **status, gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    if (!gb_fleet_check_open(fleet, err))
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
    bool has_room = gb_fleet_has_room(fleet);
    *status = json_pack("{s:s, s:i, s:b, s:I, s:o, s:I, s:I, s:I, s:I}", "mechanism",
                        gb_mechanism_names[config->mechanism], "pooled", pooled, "has_room",
                        has_room, "max_sandboxes", (json_int_t)config->max_sandboxes, "sandboxes",
                        sandboxes, "reaped", (json_int_t)fleet->reaped, "expired",
                        (json_int_t)fleet->expired, "destroy_failures",
                        (json_int_t)fleet->destroy_failures, "alerts", (json_int_t)fleet->alerts);
    return true;
}
