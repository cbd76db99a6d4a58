#include "execd/pool.h"

#include "base/clock.h"
#include "execd/headroom.h"

#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define TENANT_ORDERS_MAX 8
#define GIVING_WAY_MS 5000

#define EACH_POOLED(fleet, each)                                                                   \
    for (gb_environment * (each) = (fleet)->environments; (each); (each) = (each)->next)           \
        if (gb_environment_is_pooled(each))

bool gb_pool_is_reserved(const gb_environment *environment)
{
    return gb_environment_is_pooled(environment) && *environment->demand.tenant;
}

/* The keeper takes wall_clock_seconds from the run's spec, so nothing is built for it. */
static bool is_same_kind(const gb_demand *demand, const gb_spec *spec)
{
    gb_limits limits = spec->limits;
    limits.wall_clock_seconds = demand->limits.wall_clock_seconds;
    return demand->root == spec->root && strcmp(demand->digest, spec->image_digest) == 0 &&
           memcmp(&demand->limits, &limits, sizeof limits) == 0;
}

static bool is_for(const gb_demand *demand, const gb_spec *spec)
{
    return strcmp(demand->tenant, spec->tenant_id) == 0 && is_same_kind(demand, spec);
}

/* 0 if it will not do. A new boot is sooner than one that has imports ahead of it. */
static int suitability(const gb_environment *environment, const gb_spec *spec)
{
    const gb_demand *demand = &environment->demand;
    bool ready = environment->stage == GB_READY;
    if (!(*demand->tenant ? is_for : is_same_kind)(demand, spec) ||
        (!ready && *environment->sandbox.modules))
        return 0;
    return 1 + 2 * ready + (*demand->tenant != '\0');
}

/* A reserved sandbox does not keep its image from being removed, or put in again as a new file. */
static bool lock_image(const gb_environment *environment, int verified)
{
    struct stat its, now;
    return fstat(environment->sandbox.image, &its) == 0 && fstat(verified, &now) == 0 &&
           its.st_dev == now.st_dev && its.st_ino == now.st_ino &&
           flock(environment->sandbox.image, LOCK_SH | LOCK_NB) == 0;
}

gb_environment *gb_pool_take(gb_fleet *fleet, const gb_spec *spec, int image)
{
    for (;;) {
        gb_environment *best = NULL;
        int most = 1;
        EACH_POOLED (fleet, each) {
            int its = suitability(each, spec);
            best = its >= most ? each : best; /* Of equals, the last is the oldest. */
            most = GB_MAX(most, its);
        }
        if (!best || lock_image(best, image))
            return best;
        gb_pool_discard(best, "image_replaced");
    }
}

void gb_pool_remove_order(gb_pool *pool, size_t index)
{
    gb_demand *order = &pool->orders[index];
    memmove(order, order + 1, (--pool->order_count - index) * sizeof *order);
}

static void place_order(gb_pool *pool, const gb_spec *spec)
{
    size_t its = 0, oldest = 0;
    for (size_t i = pool->order_count; i-- > 0;)
        if (strcmp(pool->orders[i].tenant, spec->tenant_id) == 0) {
            its++;
            oldest = i;
        }
    if (its == TENANT_ORDERS_MAX || pool->order_count == GB_ORDERS_MAX)
        gb_pool_remove_order(pool, oldest);
    gb_demand *order = &pool->orders[pool->order_count++];
    *order = (gb_demand){.limits = spec->limits, .root = spec->root, .used_at = gb_now_ms()};
    GB_SET_STRING(order->tenant, spec->tenant_id);
    GB_SET_STRING(order->digest, spec->image_digest);
}

/* The standing part is all that a tenant gets of its kind, unless another tenant has drained it. */
static bool is_left_to_standing(const gb_fleet *fleet, const gb_spec *spec)
{
    const gb_sandbox_config *config = fleet->host->config;
    const char *taker = fleet->pool.last_taker;
    gb_demand standing = {.limits = config->limits};
    gb_error unnamed;
    return (!*taker || strcmp(taker, spec->tenant_id) == 0) &&
           gb_image_resolve(fleet->host->images, config->image, standing.digest, &unnamed) &&
           is_same_kind(&standing, spec);
}

void gb_pool_note_use(gb_fleet *fleet, const gb_spec *spec, const gb_environment *taken,
                      bool had_to_wait)
{
    const gb_sandbox_config *config = fleet->host->config;
    gb_pool *pool = &fleet->pool;
    pool->hits += !had_to_wait;
    pool->misses += had_to_wait;
    if (taken && !*taken->demand.tenant) {
        GB_SET_STRING(pool->last_taker, spec->tenant_id);
        return;
    }
    if (!config->pool_memory_bytes || (!taken && is_left_to_standing(fleet, spec)))
        return;
    uint64_t has = 0;
    for (size_t i = 0; i < pool->order_count; i++)
        has += is_for(&pool->orders[i], spec);
    EACH_POOLED (fleet, each) {
        if (is_for(&each->demand, spec)) {
            each->demand.used_at = gb_now_ms();
            has++;
        }
    }
    /* One takes the place of this one, and a run that came too soon for it asks for one more. */
    for (int earned = taken && had_to_wait ? 2 : 1; earned-- && has++ < config->pool;)
        place_order(pool, spec);
}

/* Of one tenant's, or of all for NULL. */
static uint64_t reserved_bytes(const gb_fleet *fleet, const char *tenant)
{
    uint64_t sum = 0;
    EACH_POOLED (fleet, each) {
        if (*each->demand.tenant && (!tenant || strcmp(each->demand.tenant, tenant) == 0))
            sum += each->pooled_bytes ? each->pooled_bytes : GB_NEW_SANDBOX_MEMORY_BYTES;
    }
    return sum;
}

uint64_t gb_pool_reserved_bytes(const gb_fleet *fleet)
{
    return reserved_bytes(fleet, NULL);
}

/* What the tenant with the most has left unused for longest. The standing ones come last. */
static gb_environment *choose_least_needed(const gb_fleet *fleet)
{
    gb_environment *chosen = NULL;
    uint64_t most = 0;
    EACH_POOLED (fleet, each) {
        uint64_t its = reserved_bytes(fleet, each->demand.tenant);
        if (!chosen || its > most ||
            (its == most && each->demand.used_at < chosen->demand.used_at)) {
            chosen = each;
            most = its;
        }
    }
    return chosen;
}

void gb_pool_discard(gb_environment *environment, const char *cause)
{
    environment->fleet->pool.discarded++;
    gb_environment_end(environment, GB_KILL_CANCELLED, cause);
}

void gb_pool_trim(gb_fleet *fleet, uint64_t free_places)
{
    const gb_sandbox_config *config = fleet->host->config;
    uint64_t places = free_places;
    for (const gb_environment *each = fleet->environments; each; each = each->next)
        places += gb_environment_holds_place(each);
    for (gb_environment *spare; (places > config->max_sandboxes ||
                                 gb_pool_reserved_bytes(fleet) > config->pool_memory_bytes) &&
                                (spare = choose_least_needed(fleet));
         places--)
        gb_pool_discard(spare, "displaced");
}

void gb_pool_empty(gb_fleet *fleet, const char *cause)
{
    fleet->pool.order_count = 0;
    EACH_POOLED (fleet, each) {
        gb_pool_discard(each, cause);
        fleet->pool.retry_at = gb_now_ms() + GB_POOL_RETRY_MS;
    }
}

/* Another thread may have seen the shortage first, and ended them for a cause of its own. */
static bool is_giving_way(const gb_fleet *fleet)
{
    const gb_environment *each = fleet->environments;
    while (each && (each->claimed || each->stage != GB_ENDING || each->failed_destroys))
        each = each->next;
    return each;
}

bool gb_pool_give_way(gb_fleet *fleet)
{
    gb_error shortage;
    if (gb_headroom_check(fleet, &shortage))
        return false;
    gb_pool_empty(fleet, "host_short");
    bool waits = is_giving_way(fleet);
    int64_t deadline = gb_now_ms() + GIVING_WAY_MS;
    while (is_giving_way(fleet) && gb_wait_until(&fleet->changed, &fleet->mutex, deadline))
        continue;
    return waits;
}
