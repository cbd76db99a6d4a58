#include "worker/executors/placement.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "worker/common/schema.h"

typedef struct candidate {
    gb_executor *executor;
    double load;
    uint32_t luck; /* so that workers who see the same loads do not all choose alike */
} candidate;

/* The share of its places that are taken. Those that are unlikely to agree come last. */
static double load_of(const gb_executor_view *view)
{
    double places = (double)gb_member_number(view->status, "max_sandboxes", 1);
    return (double)view->held / GB_MAX(places, 1) +
           (view->shunned || !gb_member_flag(view->status, "has_room"));
}

static int by_load(const void *first, const void *second)
{
    const candidate *a = first, *b = second;
    if (a->load != b->load)
        return a->load < b->load ? -1 : 1;
    return (a->luck > b->luck) - (a->luck < b->luck);
}

static size_t rank(const gb_remote_list *list, candidate *candidates)
{
    size_t count = 0;
    for (const gb_remote *entry = list->entries; entry < list->entries + list->count; entry++)
        if (entry->listed && !entry->drained && !entry->view.silent) {
            candidates[count] = (candidate){entry->executor, .load = load_of(&entry->view)};
            gb_random(&candidates[count++].luck, sizeof(uint32_t));
        }
    qsort(candidates, count, sizeof *candidates, by_load);
    return count;
}

bool gb_place(gb_remotes *remotes, const gb_sandbox_config *config, gb_placement_attempt *attempt,
              void *context, gb_error *err)
{
    GB_AUTO_REMOTES list = {0};
    if (!gb_remotes_list(remotes, &list, err))
        return false;
    GB_AUTO_FREE candidate *candidates = gb_resize(NULL, list.count + 1, sizeof *candidates);
    size_t count = rank(&list, candidates);
    if (count == 0)
        return GB_FAIL(
            err, GB_EXECUTION_UNAVAILABLE,
            "no executor takes new runs: try again; \"glovebox ps\" shows an operator why");
    int64_t deadline = gb_now_ms() + (int64_t)config->start_budget_seconds * 1000;
    err->status = GB_OK;
    for (size_t i = 0; i < count; i++) {
        gb_error refusal;
        if (attempt(candidates[i].executor, context, &refusal))
            return true;
        if (err->status != GB_EXECUTION_UNAVAILABLE || refusal.status == GB_LEASE_LOST)
            *err = refusal;
        bool late = gb_now_ms() >= deadline;
        if (late)
            gb_executor_shun(candidates[i].executor);
        if (late || refusal.status == GB_LEASE_LOST)
            break;
    }
    return false;
}
