/* glovebox suspend: gives up a run's lease and its sandbox. */
#include "cli/runs.h"
#include "cli/verb.h"

static bool suspend(gb_invocation *invocation, gb_error *err)
{
    char id[GB_ID_SIZE];
    GB_AUTO(gb_client) *client = NULL;
    return gb_run_named(invocation->operands[0], id, err) && gb_client_open_default(&client, err) &&
           gb_client_await_on_run(client, id, "suspend", NULL, NULL, err);
}

static const gb_action action = {
    .operands = "RUN",
    .summary = "Pause a run; one with --keep stores its work first",
    .operands_min = 1,
    .operands_max = 1,
    .run = suspend,
};

const gb_verb gb_verb_suspend = {&action, 1};
