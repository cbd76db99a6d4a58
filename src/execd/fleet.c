#include "execd/fleet.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "egress/policy.h"
#include "execd/boots.h"
#include "execd/pool.h"
#include "execd/pressure.h"
#include "execd/provision.h"
#include "execd/refill.h"
#include "wire/codec.h"

#include <errno.h>
#include <string.h>

#define DESTROY_TIMEOUT_MS 60000

static bool any_may_yet_end(const gb_fleet *fleet)
{
    const gb_environment *environment = fleet->environments;
    while (environment && environment->failed_destroys)
        environment = environment->next;
    return environment;
}

static bool end_all(gb_fleet *fleet)
{
    GB_LOCKED(&fleet->mutex);
    fleet->stopping = true;
    pthread_cond_broadcast(&fleet->changed);
    for (gb_environment *environment = fleet->environments; environment;
         environment = environment->next)
        gb_environment_end(environment, GB_KILL_SERVICE_SHUTDOWN, "shutdown");
    int64_t deadline = gb_now_ms() + DESTROY_TIMEOUT_MS;
    while (any_may_yet_end(fleet) && gb_wait_until(&fleet->changed, &fleet->mutex, deadline))
        continue;
    return !fleet->environments;
}

bool gb_fleet_open(gb_host *host, const gb_egress_policy *egress, gb_fleet **fleet, gb_error *err)
{
    gb_fleet *made = gb_alloc(sizeof *made);
    made->host = host;
    made->egress = gb_egress_policy_copy(egress);
    made->boot_slots = gb_boots_count_slots(host->config);
    pthread_mutex_init(&made->mutex, NULL);
    pthread_mutex_init(&made->egress_mutex, NULL);
    pthread_cond_init(&made->changed, NULL);
    bool watched = pthread_create(&made->pressure_watcher, NULL, gb_pressure_watch, made) == 0;
    if (!watched || pthread_create(&made->pool_keeper, NULL, gb_refill_pool, made) != 0) {
        end_all(made);
        if (watched)
            pthread_join(made->pressure_watcher, NULL);
        gb_fleet_free(made);
        return GB_FAIL(err, GB_INTERNAL, "cannot start a thread");
    }
    *fleet = made;
    return true;
}

void gb_fleet_allow_root(gb_fleet *fleet, bool allowed)
{
    fleet->allows_root = allowed;
}

void gb_fleet_set_egress(gb_fleet *fleet, const gb_egress_policy *egress)
{
    GB_LOCKED(&fleet->egress_mutex);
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
    pthread_mutex_destroy(&fleet->egress_mutex);
    pthread_mutex_destroy(&fleet->mutex);
    free(fleet);
}

static gb_environment *find(const gb_fleet *fleet, const char *environment_id)
{
    gb_environment *environment = fleet->environments;
    while (environment && !(environment->handle.created_at_ms &&
                            strcmp(environment->handle.environment_id, environment_id) == 0))
        environment = environment->next;
    return environment;
}

static bool check_owner(gb_environment *environment, const gb_handle *handle, gb_error *err)
{
    if (!gb_environment_is_of_run(environment, handle->tenant_id, handle->run_id))
        return gb_environment_suspect(
            environment, "a handle named another tenant or run than its sandbox's", err);
    return handle->lease_epoch == environment->handle.lease_epoch ||
           GB_FAIL(err, GB_LEASE_LOST, "the handle's lease epoch is not the sandbox's");
}

static bool check_ready(gb_fleet *fleet, gb_environment *environment, const gb_handle *handle,
                        gb_error *err)
{
    if (!gb_fleet_check_open(fleet, err) ||
        (environment && !check_owner(environment, handle, err)) ||
        !gb_fleet_check_epoch(fleet, handle->tenant_id, handle->run_id, handle->lease_epoch, err))
        return false;
    if (environment)
        gb_pressure_check_volume(environment);
    if (!environment || environment->stage != GB_READY)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has ended, and its workspace with it");
    if (!gb_disk_is_intact(&environment->sandbox.disk))
        return gb_environment_suspect(environment, "the workspace's device or inode changed", err);
    return true;
}

gb_environment *gb_fleet_find_ready(gb_fleet *fleet, const gb_handle *handle, gb_error *err)
{
    gb_environment *environment = find(fleet, handle->environment_id);
    return check_ready(fleet, environment, handle, err) ? environment : NULL;
}

bool gb_fleet_pass(gb_fleet *fleet, const gb_handle *handle, gb_message_kind kind, int connection,
                   gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    gb_environment *environment = gb_fleet_find_ready(fleet, handle, err);
    if (!environment)
        return false;
    environment->called_at = gb_now_ms();
    if (environment->abandoned)
        gb_environment_put_off_reaping(environment);
    return gb_sandbox_notify(&environment->sandbox, (gb_monitor_message){.kind = kind},
                             connection) ||
           GB_FAIL_ERRNO(err, errno == EPIPE ? GB_WORKSPACE_LOST : GB_EXECUTION_UNAVAILABLE,
                         "cannot reach the sandbox");
}

bool gb_fleet_destroy(gb_fleet *fleet, const gb_handle *handle, gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    gb_environment *environment = find(fleet, handle->environment_id);
    if (!environment)
        return true;
    if (!check_owner(environment, handle, err))
        return false;
    gb_environment_end(environment, GB_KILL_CANCELLED, "requested");
    environment->references++;
    int64_t deadline = gb_now_ms() + DESTROY_TIMEOUT_MS;
    while (environment->stage != GB_GONE && !environment->failed_destroys &&
           gb_wait_until(&fleet->changed, &fleet->mutex, deadline))
        continue;
    bool clean = environment->stage == GB_GONE && !environment->had_survivors;
    if (environment->had_survivors)
        *err = environment->failure;
    else if (!clean)
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE,
                     "the sandbox could not be destroyed yet; the executor keeps trying");
    gb_environment_release(environment);
    return clean;
}

bool gb_fleet_vouch(gb_fleet *fleet, const char *environment_id, bool current)
{
    GB_LOCKED(&fleet->mutex);
    gb_environment *environment = find(fleet, environment_id);
    if (environment && current)
        gb_environment_put_off_reaping(environment);
    else if (environment)
        gb_environment_reap(environment, "stale_epoch");
    return environment && environment->stage == GB_READY;
}

static json_t *describe_usage(gb_environment *environment)
{
    gb_footprint_sample *sample = &environment->sample;
    if (environment->stage == GB_READY)
        gb_footprint_resample(&environment->sandbox, environment->called_at, sample);
    return json_pack("{s:I, s:I, s:I, s:I}", "cpu_millicores", (json_int_t)sample->cpu_millicores,
                     "cpu_ms", (json_int_t)(sample->cpu_us / 1000), "memory_bytes",
                     (json_int_t)sample->memory_bytes, "disk_bytes",
                     (json_int_t)sample->disk_bytes);
}

static json_t *describe_pool(const gb_fleet *fleet)
{
    const gb_pool *pool = &fleet->pool;
    return json_pack("{s:I, s:I, s:I, s:I}", "pool_bytes",
                     (json_int_t)gb_pool_reserved_bytes(fleet), "pool_hits", (json_int_t)pool->hits,
                     "pool_misses", (json_int_t)pool->misses, "pool_discarded",
                     (json_int_t)pool->discarded);
}

bool gb_fleet_status(gb_fleet *fleet, json_t **status, gb_error *err)
{
    GB_LOCKED(&fleet->mutex);
    if (!gb_fleet_check_open(fleet, err))
        return false;
    json_t *sandboxes = json_array();
    int pooled = 0, queued = 0;
    for (gb_environment *environment = fleet->environments; environment;
         environment = environment->next) {
        pooled += !environment->claimed && environment->stage == GB_READY;
        queued += environment->stage == GB_QUEUED;
        if (environment->handle.created_at_ms) {
            json_t *row = gb_handle_encode(&environment->handle);
            json_object_set_new(
                row, "frozen", json_boolean(environment->sandbox.frozen || environment->abandoned));
            json_object_update_new(row, describe_usage(environment));
            json_array_append_new(sandboxes, row);
        }
    }
    const gb_sandbox_config *config = fleet->host->config;
    bool has_room = gb_fleet_has_room(fleet);
    *status = json_pack("{s:s, s:i, s:i, s:b, s:I, s:o, s:I, s:I, s:I, s:I}", "mechanism",
                        gb_mechanism_names[config->mechanism], "pooled", pooled, "queued", queued,
                        "has_room", has_room, "max_sandboxes", (json_int_t)config->max_sandboxes,
                        "sandboxes", sandboxes, "reaped", (json_int_t)fleet->reaped, "expired",
                        (json_int_t)fleet->expired, "destroy_failures",
                        (json_int_t)fleet->destroy_failures, "alerts", (json_int_t)fleet->alerts);
    json_object_update_new(*status, describe_pool(fleet));
    return true;
}
