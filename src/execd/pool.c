#include "execd/pool.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/headroom.h"
#include "execd/lifecycle.h"

#include <string.h>

#define RETRY_MS 5000

static bool wants_another(const gb_fleet *fleet)
{
    uint64_t pooled = 0;
    uint64_t all = 0;
    for (const gb_environment *environment = fleet->environments; environment;
         environment = environment->next, all++) {
        if (environment->stage < GB_READY) /* A caller's boot has the processors first. */
            return false;
        pooled += gb_environment_is_pooled(environment);
    }
    return pooled < fleet->host->config->pool && all < fleet->host->config->max_sandboxes;
}

/* False once the fleet stops. */
static bool await_vacancy(gb_fleet *fleet)
{
    GB_LOCKED(&fleet->mutex);
    while (!fleet->stopping && (!wants_another(fleet) || gb_now_ms() < fleet->refill_at))
        gb_wait_until(&fleet->changed, &fleet->mutex,
                      wants_another(fleet) ? fleet->refill_at : GB_NEVER);
    return !fleet->stopping;
}

static bool add_one(gb_fleet *fleet, gb_error *err)
{
    GB_AUTO_FREE char *digest = NULL;
    GB_AUTO_CLOSE int image = -1;
    if (!gb_host_default_image(fleet->host, &digest, err) ||
        !gb_host_open_image(fleet->host, digest, &image, err))
        return false;
    GB_LOCKED(&fleet->mutex);
    return fleet->stopping || !wants_another(fleet) ||
           (gb_headroom_check(fleet, err) &&
            gb_environment_start(fleet, digest, gb_take_fd(&image), &fleet->host->config->limits,
                                 false, err));
}

void gb_pool_drop_outdated(gb_fleet *fleet)
{
    GB_AUTO_FREE char *digest = NULL;
    gb_error err;
    if (!gb_host_default_image(fleet->host, &digest, &err))
        return;
    for (gb_environment *environment = fleet->environments; environment;
         environment = environment->next)
        if (gb_environment_is_pooled(environment) && strcmp(environment->digest, digest) != 0)
            gb_environment_end(environment, GB_KILL_CANCELLED, "image_replaced");
}

gb_environment *gb_pool_find(gb_fleet *fleet, const gb_spec *spec)
{
    gb_environment *oldest = NULL;
    for (gb_environment *environment = fleet->environments; environment;
         environment = environment->next)
        if (gb_environment_is_pooled(environment) &&
            (!spec ||
             (environment->sandbox.root == spec->root &&
              strcmp(environment->digest, spec->image_digest) == 0 &&
              memcmp(&environment->sandbox.limits, &spec->limits, sizeof spec->limits) == 0)))
            oldest = environment;
    return oldest;
}

void *gb_pool_keep(void *argument)
{
    gb_fleet *fleet = argument;
    for (gb_error err; await_vacancy(fleet);)
        if (!add_one(fleet, &err)) {
            GB_LOG(GB_ERROR, "pool.not_filled", GB_TEXT("message", err.message));
            GB_LOCKED(&fleet->mutex);
            fleet->refill_at = gb_now_ms() + RETRY_MS;
        }
    return NULL;
}
