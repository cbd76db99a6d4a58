#include "execd/refill.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/headroom.h"
#include "execd/lifecycle.h"
#include "execd/pool.h"
#include "images/search.h"

#include <string.h>
#include <sys/file.h>

#define REVIEW_MS 1000

/* Runs that are starting have the processors first, but cannot keep the pool empty for good. */
#define DEFERRAL_MAX_MS 1000

/* Each tenant has one boot at a time, so a slow image of one holds up no other. */
#define RESERVED_BOOTS_MAX 2

/* Below these, the imports themselves might pass a limit. */
#define INTERPRETER_MEMORY_MIN (512 << 20)
#define INTERPRETER_PIDS_MIN 64

typedef struct refill {
    gb_fleet *fleet;
    int64_t review_at;
    int64_t vacant_since; /* the standing part; else GB_NEVER */
} refill;

typedef struct census {
    uint64_t standing, unreserved, reserved_boots;
    bool standing_boots, run_boots;
} census;

static census take_census(const gb_fleet *fleet)
{
    census found = {0};
    for (const gb_environment *each = fleet->environments; each; each = each->next) {
        bool reserved = gb_pool_is_reserved(each), boots = each->stage < GB_READY;
        bool standing = !reserved && gb_environment_is_pooled(each);
        found.standing += standing;
        found.unreserved += !reserved;
        found.reserved_boots += reserved && boots;
        found.standing_boots |= standing && boots;
        found.run_boots |= each->claimed && boots;
    }
    return found;
}

static bool has_boot(const gb_fleet *fleet, const char *tenant)
{
    for (const gb_environment *each = fleet->environments; each; each = each->next)
        if (gb_pool_is_reserved(each) && each->stage < GB_READY &&
            strcmp(each->demand.tenant, tenant) == 0)
            return true;
    return false;
}

static bool is_named(const gb_host *host, const char *name, const char *digest)
{
    char named[GB_IMAGE_DIGEST_SIZE];
    gb_error gone;
    return gb_image_resolve(host->images, name, named, &gone) && strcmp(named, digest) == 0;
}

/* Why no run will want it, or NULL. */
static const char *find_obsolescence(const gb_environment *environment)
{
    const gb_fleet *fleet = environment->fleet;
    const gb_demand *demand = &environment->demand;
    int64_t idle_ms = (int64_t)fleet->host->config->pool_idle_seconds * 1000;
    if (!is_named(fleet->host, demand->image_name, demand->digest))
        return "image_replaced";
    if (demand->root && !fleet->allows_root)
        return "root_denied";
    return *demand->tenant && gb_now_ms() - demand->used_at >= idle_ms ? "unused" : NULL;
}

/* One that has just become ready is measured at once, since it may be far above its estimate. */
static void review(refill *self)
{
    gb_fleet *fleet = self->fleet;
    bool due = gb_now_ms() >= self->review_at;
    gb_error shortage;
    if (due && gb_pool_reserved_bytes(fleet) && !gb_headroom_check(fleet, &shortage))
        gb_pool_empty(fleet, "host_short");
    for (gb_environment *each = fleet->environments; each; each = each->next) {
        const char *cause = due && gb_environment_is_pooled(each) ? find_obsolescence(each) : NULL;
        if (cause)
            gb_pool_discard(each, cause);
        if (gb_pool_is_reserved(each) && each->stage == GB_READY && (due || !each->pooled_bytes))
            each->pooled_bytes = gb_footprint_memory(&each->sandbox);
    }
    gb_pool_trim(fleet, 0);
    if (due)
        self->review_at = gb_now_ms() + REVIEW_MS;
}

static int64_t time_to_boot(const gb_pool *pool, const census *now, int64_t wanted_since)
{
    return GB_MIN(now->run_boots ? GB_NEVER : pool->quiet_at, wanted_since + DEFERRAL_MAX_MS);
}

/* Gives what is to boot now, or else lowers `wake_at` to when something is. */
static bool choose_next(refill *self, gb_demand *next, int64_t *wake_at)
{
    gb_fleet *fleet = self->fleet;
    gb_pool *pool = &fleet->pool;
    const gb_sandbox_config *config = fleet->host->config;
    census now = take_census(fleet);
    bool vacant = now.standing < config->pool && !now.standing_boots &&
                  now.unreserved < config->max_sandboxes;
    self->vacant_since = vacant ? GB_MIN(self->vacant_since, gb_now_ms()) : GB_NEVER;
    if (vacant) {
        int64_t due = GB_MAX(time_to_boot(pool, &now, self->vacant_since), pool->retry_at);
        *wake_at = GB_MIN(*wake_at, due);
        if (due <= gb_now_ms()) {
            self->vacant_since = GB_NEVER;
            *next = (gb_demand){.limits = config->limits};
            return true;
        }
    }
    size_t turn = 0;
    while (turn < pool->order_count && has_boot(fleet, pool->orders[turn].tenant))
        turn++;
    if (turn == pool->order_count || now.reserved_boots >= RESERVED_BOOTS_MAX)
        return false;
    *next = pool->orders[turn];
    int64_t due = time_to_boot(pool, &now, next->used_at);
    *wake_at = GB_MIN(*wake_at, due);
    if (due > gb_now_ms())
        return false;
    gb_pool_remove_order(pool, turn);
    return true;
}

/* False once the fleet stops. */
static bool await_next(refill *self, gb_demand *next)
{
    gb_fleet *fleet = self->fleet;
    GB_LOCKED(&fleet->mutex);
    while (!fleet->stopping) {
        review(self);
        int64_t wake_at = self->review_at;
        if (choose_next(self, next, &wake_at))
            return true;
        gb_wait_until(&fleet->changed, &fleet->mutex, wake_at);
    }
    return false;
}

/* Fills in the name or the digest. No new run can ask for an image that has lost its names. */
static bool identify_image(const gb_host *host, gb_demand *demand, gb_error *err)
{
    if (!*demand->tenant) {
        GB_SET_STRING(demand->image_name, host->config->image);
        return gb_image_resolve(host->images, host->config->image, demand->digest, err);
    }
    GB_AUTO_STRINGS entries = {0};
    if (!gb_image_entries(host->images, &entries, err))
        return false;
    for (size_t i = 0; i < entries.count; i++)
        if (is_named(host, entries.items[i], demand->digest))
            return GB_SET_STRING(demand->image_name, entries.items[i]);
    return false;
}

static void list_modules(const gb_host *host, const gb_demand *demand, gb_buffer *text)
{
    if (demand->limits.memory_bytes < INTERPRETER_MEMORY_MIN ||
        demand->limits.pids_max < INTERPRETER_PIDS_MIN)
        return;
    json_t *images = host->config->pool_modules;
    void *at = json_object_iter(images);
    while (at && !is_named(host, json_object_iter_key(at), demand->digest))
        at = json_object_iter_next(images, at);
    const json_t *modules = json_object_iter_value(at);
    for (size_t i = 0; i < json_array_size(modules); i++)
        gb_buffer_printf(text, "%s%s", i ? " " : "", json_string_value(json_array_get(modules, i)));
}

static bool boot(gb_fleet *fleet, gb_demand *demand, gb_error *err)
{
    GB_AUTO_CLOSE int image = -1;
    GB_AUTO_BUFFER modules = {0};
    if (!identify_image(fleet->host, demand, err) ||
        !gb_host_open_image(fleet->host, demand->digest, &image, err))
        return false;
    if (*demand->tenant)
        flock(image, LOCK_UN); /* until it is handed out */
    list_modules(fleet->host, demand, &modules);
    GB_LOCKED(&fleet->mutex);
    if (fleet->stopping)
        return true;
    gb_environment *environment =
        gb_headroom_check(fleet, err)
            ? gb_environment_start(fleet, demand->digest, gb_take_fd(&image), &demand->limits,
                                   demand->root, err)
            : NULL;
    if (!environment)
        return false;
    environment->demand = *demand;
    environment->sandbox.warming = true;
    GB_SET_STRING(environment->sandbox.modules, modules.length ? modules.data : "");
    gb_pool_trim(fleet, 0);
    return true;
}

/* An order is tried once, so nothing boots again and again for a tenant that has stopped asking. */
void *gb_refill_pool(void *argument)
{
    refill self = {argument, .vacant_since = GB_NEVER};
    gb_error err;
    for (gb_demand next; self.fleet->host->config->pool && await_next(&self, &next);)
        if (!boot(self.fleet, &next, &err) && !*next.tenant) {
            GB_LOG(GB_ERROR, "pool.not_filled", GB_TEXT("message", err.message));
            GB_LOCKED(&self.fleet->mutex);
            self.fleet->pool.retry_at = gb_now_ms() + GB_POOL_RETRY_MS;
        }
    return NULL;
}
