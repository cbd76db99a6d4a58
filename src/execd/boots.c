#include "execd/boots.h"

#include <sched.h>
#include <sys/eventfd.h>

/* A boot also waits, for the disk and for the kernel, so one for each CPU would leave CPUs idle. */
#define SLOTS_PER_CPU 3

uint64_t gb_boots_count_slots(const gb_sandbox_config *config)
{
    cpu_set_t cpus;
    if (config->max_boots)
        return config->max_boots;
    bool counted = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
    return SLOTS_PER_CPU * (uint64_t)(counted ? CPU_COUNT(&cpus) : CPU_SETSIZE);
}

/* Starts the boot whose turn it is. False if none may start. */
static bool start_next(gb_fleet *fleet)
{
    GB_AUTO_FREE const char **booting = NULL; /* the tenant of each boot under way */
    size_t count = 0;
    for (const gb_environment *each = fleet->environments; each; each = each->next)
        if (each->has_boot_slot) {
            booting = gb_resize(booting, count + 1, sizeof *booting);
            booting[count++] = each->handle.tenant_id;
        }
    gb_environment *chosen = NULL;
    size_t fewest = SIZE_MAX;
    for (gb_environment *each = fleet->environments; each; each = each->next) {
        if (each->stage != GB_QUEUED)
            continue;
        size_t its = 0;
        for (size_t i = 0; i < count; i++)
            its += gb_environment_is_of_tenant(each, booting[i]);
        if (its <= fewest) { /* Of equals, the last is the oldest. */
            chosen = each;
            fewest = its;
        }
    }
    if (!chosen || (fewest > 0 && count >= fleet->boot_slots))
        return false;
    chosen->stage = GB_BOOTING;
    chosen->has_boot_slot = true;
    chosen->sandbox.boot_yields = fewest > 0;
    eventfd_write(chosen->wake, 1);
    return true;
}

void gb_boots_dispatch(gb_fleet *fleet)
{
    while (start_next(fleet))
        continue;
}

void gb_boots_finish(gb_environment *environment)
{
    if (!environment->has_boot_slot)
        return;
    environment->has_boot_slot = false;
    gb_boots_dispatch(environment->fleet);
}
