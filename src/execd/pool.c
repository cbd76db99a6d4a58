/* Keeps a few sandboxes of the default image and limits booted, one at a time. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/headroom.h"
#include "execd/member.h"

#include <string.h>

#define RETRY_MS 5000

static bool is_pooled(const gb_member *member)
{
    return !member->claimed && member->stage < GB_ENDING;
}

static bool wants_another(const gb_fleet *fleet)
{
    uint64_t pooled = 0;
    uint64_t all = 0;
    for (const gb_member *member = fleet->members; member; member = member->next, all++) {
        if (member->stage == GB_BOOTING) /* A caller's boot has the processors first. */
            return false;
        pooled += is_pooled(member);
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
           (gb_headroom_check(fleet, NULL, err) &&
            gb_member_start(fleet, digest, gb_take_fd(&image), &fleet->host->config->limits, err));
}

void gb_pool_drop_outdated(gb_fleet *fleet)
{
    GB_AUTO_FREE char *digest = NULL;
    gb_error err;
    if (!gb_host_default_image(fleet->host, &digest, &err))
        return;
    for (gb_member *member = fleet->members; member; member = member->next)
        if (is_pooled(member) && strcmp(member->digest, digest) != 0)
            gb_member_end(member, GB_KILL_CANCELLED, "image_replaced");
}

gb_member *gb_pool_find(gb_fleet *fleet, const gb_spec *spec)
{
    gb_member *oldest = NULL;
    for (gb_member *member = fleet->members; member; member = member->next)
        if (is_pooled(member) &&
            (!spec || (strcmp(member->digest, spec->image_digest) == 0 &&
                       memcmp(&member->sandbox.limits, &spec->limits, sizeof spec->limits) == 0)))
            oldest = member;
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
