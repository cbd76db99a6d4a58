#include "worker/executors/report.h"

#include "base/clock.h"
#include "base/error.h"
#include "worker/executors/remotes.h"
#include "worker/runs/placements.h"

#include <string.h>

enum {
    READY,
    FULL,
    DRAINED,
    UNLISTED,
    UNREACHABLE
};

const char *const gb_executor_state_names[] = {"ready",    "full",        "drained",
                                               "unlisted", "unreachable", NULL};

const gb_field gb_executor_fields[] = {
    {"address", GB_STRING, .about = "HOST:PORT."},
    {"state", GB_STRING, .about = "Only a ready executor gets new sandboxes.",
     .choices = gb_executor_state_names},
    {"drained", .type = GB_BOOLEAN},
    {"sandboxes", GB_INTEGER, .about = "This and the next two are as it last reported them."},
    {"max_sandboxes", .type = GB_INTEGER},
    {"pooled", .type = GB_INTEGER},
    {"run_ids", GB_ARRAY, .about = "The active runs whose sandbox is there.",
     .element = &(const gb_field){.type = GB_STRING}},
    {"error", GB_STRING, .about = "Why it is unreachable.", .nullable = true},
    {0},
};

static bool answers(const gb_remote *entry)
{
    return entry->view.status && !entry->view.silent;
}

static int state_of(const gb_remote *entry)
{
    if (!answers(entry))
        return UNREACHABLE;
    if (entry->drained || !entry->listed)
        return entry->drained ? DRAINED : UNLISTED;
    return gb_member_flag(entry->view.status, "has_room") ? READY : FULL;
}

static json_t *describe(const gb_remote *entry, const json_t *runs_by_address)
{
    const char *address = gb_executor_address(entry->executor);
    const json_t *status = entry->view.status;
    const char *why = entry->view.silent ? entry->view.failure.message : "it has yet to answer";
    json_t *run_ids = json_object_get(runs_by_address, address);
    // clang-format off
    return json_pack("{s:s, s:s, s:b, s:I, s:I, s:I, s:o, s:o}",
        "address", address,
        "state", gb_executor_state_names[state_of(entry)],
        "drained", entry->drained,
        "sandboxes", (json_int_t)json_array_size(json_object_get(status, "sandboxes")),
        "max_sandboxes", (json_int_t)gb_member_number(status, "max_sandboxes", 0),
        "pooled", (json_int_t)gb_member_number(status, "pooled", 0),
        "run_ids", run_ids ? json_incref(run_ids) : json_array(),
        "error", answers(entry) ? json_null() : gb_json_text(why, strlen(why)));
    // clang-format on
}

bool gb_report_each(gb_remotes *remotes, gb_db *db, json_t **executors, gb_error *err)
{
    GB_AUTO_REMOTES list = {0};
    json_auto_t *by_address = NULL;
    if (!gb_remotes_list(remotes, &list, err) || !gb_placements_by_executor(db, &by_address, err))
        return false;
    *executors = json_array();
    for (size_t i = 0; i < list.count; i++)
        json_array_append_new(*executors, describe(&list.entries[i], by_address));
    return true;
}

/* A silent executor's last counts stay in the sum, so that it does not fall for a while. */
static void add(json_t *sum, const gb_remote *entry)
{
    static const struct {
        const char *name;
        bool is_count;
    } figures[] = {{"pooled", false},       {"max_sandboxes", false},   {"reaped", true},
                   {"expired", true},       {"destroy_failures", true}, {"alerts", true},
                   {"pool_bytes", false},   {"pool_hits", true},        {"pool_misses", true},
                   {"pool_discarded", true}};
    const json_t *status = entry->view.status;
    for (size_t i = 0; i < GB_COUNT(figures); i++) {
        const char *name = figures[i].name;
        uint64_t more =
            figures[i].is_count || answers(entry) ? gb_member_number(status, name, 0) : 0;
        uint64_t total = gb_member_number(sum, name, 0) + more;
        json_object_set_new(sum, name, json_integer((json_int_t)total));
    }
    if (!answers(entry))
        return;
    json_array_extend(json_object_get(sum, "sandboxes"), json_object_get(status, "sandboxes"));
    json_object_set(sum, "mechanism", json_object_get(status, "mechanism"));
    if (state_of(entry) == READY)
        json_object_set_new(sum, "has_room", json_true());
}

bool gb_report_sum(gb_remotes *remotes, json_t **status, gb_error *err)
{
    GB_AUTO_REMOTES list = {0};
    if (!gb_remotes_list(remotes, &list, err))
        return false;
    json_auto_t *sum = json_pack("{s:b, s:[]}", "has_room", false, "sandboxes");
    bool any = false;
    for (size_t i = 0; i < list.count; i++) {
        add(sum, &list.entries[i]);
        any |= answers(&list.entries[i]);
    }
    if (!any)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "no executor answers: \"glovebox ps\" shows an operator why");
    *status = GB_TAKE(sum);
    return true;
}
