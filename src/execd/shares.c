#include "execd/shares.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define PLACES GB_RESOURCES
#define BUDGETS (GB_RESOURCES + 1)
#define UNLIMITED (UINT64_MAX / 100) /* leaves room to reckon in percent */

typedef struct amounts {
    uint64_t of[BUDGETS];
} amounts;

/* One tenant's wish for a sandbox. */
typedef struct demand {
    amounts held, asked;
} demand;

static const struct {
    const char *name, *limit;
} wording[GB_RESOURCES] = {
    [GB_MEMORY] = {"memory", "memory_bytes"},
    [GB_DISK] = {"disk", "workspace_bytes"},
};

static amounts cost_of(const gb_limits *limits)
{
    return (amounts){
        {[GB_MEMORY] = limits->memory_bytes, [GB_DISK] = limits->workspace_bytes, [PLACES] = 1}};
}

/* What one tenant holds, or all of them for NULL. The pool yields its places, so it holds none. */
static amounts held_by(const gb_fleet *fleet, const char *tenant)
{
    amounts sum = {0};
    for (const gb_environment *each = fleet->environments; each; each = each->next) {
        if (!gb_environment_holds_place(each) || gb_environment_is_pooled(each) ||
            (tenant && !gb_environment_is_of_tenant(each, tenant)))
            continue;
        amounts cost = each->claimed ? cost_of(&each->sandbox.limits) : (amounts){{[PLACES] = 1}};
        for (size_t i = 0; i < BUDGETS; i++)
            sum.of[i] += cost.of[i];
    }
    return sum;
}

/* Some filesystems give no size. */
static uint64_t overcommit(uint64_t total, uint64_t times)
{
    return total == 0 || total > UNLIMITED / times ? UNLIMITED : total * times;
}

static void take(uint64_t *room, uint64_t amount)
{
    *room -= GB_MIN(*room, amount);
}

/* What must be left of a budget after the demand: a part of what the tenant would then hold, and no
 * less than another tenant's first sandbox needs. Its own first may take the last of the budget.
 * Places have no reserve, because tenants.max_sandboxes is the operator's word on those. */
static uint64_t reserve_for(const gb_sandbox_config *config, const demand *wish, size_t budget)
{
    uint64_t percent = config->tenant_reserve_percent;
    uint64_t usual = cost_of(&config->limits).of[budget];
    uint64_t total = wish->held.of[budget] + wish->asked.of[budget];
    if (budget == PLACES || percent == 0 || total <= usual)
        return 0;
    return GB_MAX(total / (100 - percent) * percent, usual);
}

/* The first budget that has too little room for the demand, or BUDGETS. */
static size_t find_shortage(const gb_sandbox_config *config, const demand *wish,
                            const amounts *room)
{
    size_t budget = 0;
    while (budget < BUDGETS &&
           wish->asked.of[budget] + reserve_for(config, wish, budget) <= room->of[budget])
        budget++;
    return budget;
}

static bool refuse_for_good(const demand *wish, const amounts *budgets, size_t budget,
                            gb_error *err)
{
    if (wish->asked.of[budget] > budgets->of[budget])
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the limit %s is more than this host may promise (sandbox.%s_overcommit): "
                       "ask for less",
                       wording[budget].limit, wording[budget].name);
    return GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "the limit %s is more than this host may promise to one tenant "
                   "(sandbox.%s_overcommit, less sandbox.tenant_reserve_percent): ask for less",
                   wording[budget].limit, wording[budget].name);
}

static bool refuse_for_now(const gb_sandbox_config *config, const demand *wish, const amounts *room,
                           size_t budget, gb_error *err)
{
    if (budget == PLACES)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "all %" PRIu64 " sandboxes (sandbox.max_sandboxes) are in use: finish a "
                       "run, or try again",
                       config->max_sandboxes);
    const char *name = wording[budget].name;
    if (wish->asked.of[budget] > room->of[budget])
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the host has promised all the %s that it may (sandbox.%s_overcommit): "
                       "finish a run, ask for a lower %s, or try again",
                       name, name, wording[budget].limit);
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the rest of the %s that the host may promise (sandbox.%s_overcommit) is kept "
                   "for other tenants (sandbox.tenant_reserve_percent): finish a run, ask for a "
                   "lower %s, or try again",
                   name, name, wording[budget].limit);
}

static bool refuse_out_of_turn(size_t budget, gb_error *err)
{
    GB_AUTO_FREE char *key = budget == PLACES ? gb_copy_string("max_sandboxes")
                                              : gb_format("%s_overcommit", wording[budget].name);
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the host is full (sandbox.%s), and it is another tenant's turn: try again",
                   key);
}

/* Takes from `room` what is kept for the tenants whose turns come first. One whose sandbox does not
 * fit yet holds back only those who have more than it would, so a large wish blocks no small one.
 */
static void keep_for_earlier_turns(const gb_fleet *fleet, const char *tenant, const demand *wish,
                                   amounts *room)
{
    int64_t now = gb_now_ms();
    for (size_t turn = 0; turn < fleet->waiter_count; turn++) {
        const gb_waiter *waiter = &fleet->waiters[turn];
        if (waiter->until <= now)
            continue;
        if (strcmp(waiter->tenant, tenant) == 0)
            return;
        demand earlier = {held_by(fleet, waiter->tenant), cost_of(&waiter->limits)};
        bool fits = find_shortage(fleet->host->config, &earlier, room) == BUDGETS;
        for (size_t i = 0; i < BUDGETS; i++)
            if (fits || earlier.held.of[i] + earlier.asked.of[i] < wish->held.of[i])
                take(&room->of[i], earlier.asked.of[i]);
    }
}

bool gb_shares_check(const gb_fleet *fleet, const gb_supply supplies[GB_RESOURCES],
                     const char *tenant, const gb_limits *limits, gb_error *err)
{
    const gb_sandbox_config *config = fleet->host->config;
    amounts room = {{[GB_MEMORY] = overcommit(supplies[GB_MEMORY].total, config->memory_overcommit),
                     [GB_DISK] = overcommit(supplies[GB_DISK].total, config->disk_overcommit),
                     [PLACES] = config->max_sandboxes}};
    demand wish = {.asked = cost_of(limits)};
    size_t budget = find_shortage(config, &wish, &room);
    if (budget < GB_RESOURCES)
        return refuse_for_good(&wish, &room, budget, err);

    amounts promised = held_by(fleet, NULL);
    for (size_t i = 0; i < BUDGETS; i++)
        take(&room.of[i], promised.of[i]);
    if (tenant)
        wish.held = held_by(fleet, tenant);
    budget = find_shortage(config, &wish, &room);
    if (budget < BUDGETS)
        return refuse_for_now(config, &wish, &room, budget, err);

    if (tenant)
        keep_for_earlier_turns(fleet, tenant, &wish, &room);
    budget = find_shortage(config, &wish, &room);
    return budget == BUDGETS || refuse_out_of_turn(budget, err);
}

/* Drops the turns that have lapsed, and that of `served` unless it is NULL. */
static void drop_turns(gb_fleet *fleet, const char *served)
{
    int64_t now = gb_now_ms();
    size_t kept = 0;
    for (size_t turn = 0; turn < fleet->waiter_count; turn++) {
        const gb_waiter *waiter = &fleet->waiters[turn];
        if (waiter->until > now && !(served && strcmp(waiter->tenant, served) == 0))
            fleet->waiters[kept++] = *waiter;
    }
    fleet->waiter_count = kept;
}

void gb_shares_wait(gb_fleet *fleet, const char *tenant, const gb_limits *limits)
{
    drop_turns(fleet, NULL);
    size_t turn = 0;
    while (turn < fleet->waiter_count && strcmp(fleet->waiters[turn].tenant, tenant) != 0)
        turn++;
    if (turn == GB_WAITERS_MAX)
        return;
    fleet->waiter_count = GB_MAX(fleet->waiter_count, turn + 1);
    gb_waiter *waiter = &fleet->waiters[turn];
    GB_SET_STRING(waiter->tenant, tenant);
    waiter->limits = *limits;
    waiter->until = gb_now_ms() + (int64_t)fleet->host->config->turn_seconds * 1000;
}

void gb_shares_served(gb_fleet *fleet, const char *tenant)
{
    drop_turns(fleet, tenant);
}
