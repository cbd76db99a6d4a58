#include "execd/pressure.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/footprint.h"
#include "execd/headroom.h"
#include "execd/pool.h"

/* The next look comes before anything that grows at 4 GiB a second could reach the reserve. */
#define GROWTH_BYTES_PER_MS (4 << 20)
#define LOOK_MIN_MS 10
#define LOOK_MAX_MS 1000

/* Some filesystems show freed blocks a little late. */
#define RELIEF_MS 500

static const char *const causes[GB_RESOURCES] = {"host_memory", "host_disk"};

static bool can_grow(const gb_environment *environment)
{
    return environment->claimed && environment->stage == GB_READY;
}

static void evict(gb_environment *environment, const char *cause, uint64_t held)
{
    environment->fleet->alerts++;
    GB_LOG(GB_ALERT, "sandbox.evicted", GB_ABOUT(environment), GB_TEXT("cause", cause),
           GB_NUMBER("held_bytes", held));
    environment->evicted = true;
    gb_environment_end(environment, GB_KILL_SERVICE_SHUTDOWN, cause);
}

void gb_pressure_check_volume(gb_environment *environment)
{
    if (can_grow(environment) && gb_footprint_lost_writes(&environment->sandbox))
        evict(environment, "lost_writes", gb_disk_stored(&environment->sandbox.disk));
}

static uint64_t held_by(const gb_environment *environment, gb_resource resource)
{
    const gb_sandbox *sandbox = &environment->sandbox;
    return resource == GB_MEMORY ? gb_footprint_memory(sandbox)
                                 : gb_disk_stored(&sandbox->disk) + gb_footprint_unwritten(sandbox);
}

/* Whether what an evicted sandbox held may still be on its way back. */
static bool awaits_relief(gb_fleet *fleet, gb_resource resource)
{
    for (const gb_environment *environment = fleet->environments; environment;
         environment = environment->next)
        if (environment->end_cause == causes[resource] && !environment->failed_destroys)
            fleet->relief_by[resource] = gb_now_ms() + RELIEF_MS;
    return gb_now_ms() < fleet->relief_by[resource];
}

/* While relief is on its way only growth since then counts, so that one offender costs one
 * sandbox. */
static void assign_blame(gb_fleet *fleet, gb_resource resource, bool relieved)
{
    for (gb_environment *each = fleet->environments; each; each = each->next) {
        uint64_t held = can_grow(each) ? held_by(each, resource) : 0;
        if (!relieved)
            each->held[resource] = held;
        each->blamed = relieved ? held - GB_MIN(held, each->held[resource]) : held;
    }
}

static uint64_t blame_of_tenant(const gb_fleet *fleet, const char *tenant)
{
    uint64_t sum = 0;
    for (const gb_environment *each = fleet->environments; each; each = each->next)
        if (gb_environment_is_of_tenant(each, tenant))
            sum += each->blamed;
    return sum;
}

/* One that holds no more than was set aside for it is not the cause, and is spared. */
static void evict_largest(gb_fleet *fleet, gb_resource resource, uint64_t spared, bool relieved)
{
    assign_blame(fleet, resource, relieved);
    gb_environment *largest = NULL;
    uint64_t most = 0;
    for (gb_environment *each = fleet->environments; each; each = each->next) {
        if (each->blamed <= spared)
            continue;
        uint64_t tenants = blame_of_tenant(fleet, each->handle.tenant_id);
        if (!largest || tenants > most || (tenants == most && each->blamed > largest->blamed)) {
            largest = each;
            most = tenants;
        }
    }
    if (largest)
        evict(largest, causes[resource], held_by(largest, resource));
}

/* The pool goes first. Returns whether what it held makes up for the shortfall. */
static bool empty_pool(gb_fleet *fleet, gb_resource resource, uint64_t shortfall)
{
    uint64_t held = 0;
    for (const gb_environment *each = fleet->environments; each; each = each->next)
        if (!each->claimed && each->stage == GB_READY)
            held += held_by(each, resource);
    bool enough = held >= shortfall;
    gb_pool_empty(fleet, enough ? causes[resource] : "host_short");
    if (enough)
        assign_blame(fleet, resource, false);
    return enough;
}

/* Gives the time until the next look. */
static int64_t look(gb_fleet *fleet)
{
    gb_supply supplies[GB_RESOURCES];
    gb_error unmeasured; /* which each admission reports */
    int64_t wait_ms = LOOK_MAX_MS;
    if (!gb_headroom_measure(fleet, supplies, &unmeasured))
        return wait_ms;
    for (gb_resource each = 0; each < GB_RESOURCES; each++) {
        bool relieved = awaits_relief(fleet, each);
        int64_t margin = supplies[each].free - (int64_t)supplies[each].minimum / (relieved ? 4 : 2);
        if (margin < 0 && !empty_pool(fleet, each, (uint64_t)-margin))
            evict_largest(fleet, each, supplies[each].per_sandbox, relieved);
        wait_ms = GB_MIN(wait_ms, relieved ? 0 : margin / GROWTH_BYTES_PER_MS);
    }
    if (supplies[GB_DISK].free <= 0)
        for (gb_environment *environment = fleet->environments; environment;
             environment = environment->next)
            gb_pressure_check_volume(environment);
    return GB_MAX(wait_ms, LOOK_MIN_MS);
}

static bool any_can_grow(const gb_fleet *fleet)
{
    const gb_environment *environment = fleet->environments;
    while (environment && !can_grow(environment))
        environment = environment->next;
    return environment;
}

void *gb_pressure_watch(void *argument)
{
    gb_fleet *fleet = argument;
    GB_LOCKED(&fleet->mutex);
    for (int64_t due = 0; !fleet->stopping;) {
        bool needed = any_can_grow(fleet);
        if (needed && gb_now_ms() >= due) {
            int64_t wait_ms = look(fleet);
            due = gb_now_ms() + wait_ms;
        }
        gb_wait_until(&fleet->changed, &fleet->mutex, needed ? due : GB_NEVER);
    }
    return NULL;
}
