/* Sandboxes grow after they are admitted. Half of each configured minimum is a reserve for the
 * database, the artifact store and the other sandboxes, and is kept by ending the largest. */
#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/footprint.h"
#include "execd/headroom.h"

/* The next look comes before anything that grows at 4 GiB a second could reach the reserve. */
#define GROWTH_BYTES_PER_MS (4 << 20)
#define LOOK_MIN_MS 10
#define LOOK_MAX_MS 1000

/* Some filesystems show freed blocks a little late. */
#define RELIEF_MS 500

static const char *const causes[GB_RESOURCES] = {"host_memory", "host_disk"};

static bool can_grow(const gb_member *member)
{
    return member->claimed && member->stage == GB_READY;
}

static void evict(gb_member *member, const char *cause, uint64_t held)
{
    member->fleet->alerts++;
    GB_LOG(GB_ALERT, "sandbox.evicted", GB_ABOUT(member), GB_TEXT("cause", cause),
           GB_NUMBER("held_bytes", held));
    member->evicted = true;
    gb_member_end(member, GB_KILL_SERVICE_SHUTDOWN, cause);
}

void gb_pressure_check_volume(gb_member *member)
{
    if (can_grow(member) && gb_footprint_lost_writes(&member->sandbox))
        evict(member, "lost_writes", gb_disk_stored(&member->sandbox.disk));
}

static uint64_t held_by(const gb_member *member, gb_resource resource)
{
    const gb_sandbox *sandbox = &member->sandbox;
    return resource == GB_MEMORY ? gb_footprint_memory(sandbox)
                                 : gb_disk_stored(&sandbox->disk) + gb_footprint_unwritten(sandbox);
}

/* Whether what an evicted sandbox held may still be on its way back. */
static bool awaits_relief(gb_fleet *fleet, gb_resource resource)
{
    for (const gb_member *member = fleet->members; member; member = member->next)
        if (member->end_cause == causes[resource] && !member->failed_destroys)
            fleet->relief_by[resource] = gb_now_ms() + RELIEF_MS;
    return gb_now_ms() < fleet->relief_by[resource];
}

/* One that holds no more than was set aside for it is not the cause, and is spared. While relief is
 * on its way only growth since then counts, so that one offender costs one sandbox. */
static void evict_largest(gb_fleet *fleet, gb_resource resource, uint64_t spared, bool relieved)
{
    gb_member *largest = NULL;
    uint64_t most = spared;
    for (gb_member *member = fleet->members; member; member = member->next) {
        if (!can_grow(member))
            continue;
        uint64_t held = held_by(member, resource);
        if (relieved)
            held -= GB_MIN(held, member->held[resource]);
        else
            member->held[resource] = held;
        if (held > most) {
            largest = member;
            most = held;
        }
    }
    if (largest)
        evict(largest, causes[resource], held_by(largest, resource));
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
        if (margin < 0)
            evict_largest(fleet, each, supplies[each].per_sandbox, relieved);
        wait_ms = GB_MIN(wait_ms, relieved ? 0 : margin / GROWTH_BYTES_PER_MS);
    }
    if (supplies[GB_DISK].free <= 0)
        for (gb_member *member = fleet->members; member; member = member->next)
            gb_pressure_check_volume(member);
    return GB_MAX(wait_ms, LOOK_MIN_MS);
}

static bool any_can_grow(const gb_fleet *fleet)
{
    const gb_member *member = fleet->members;
    while (member && !can_grow(member))
        member = member->next;
    return member;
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
