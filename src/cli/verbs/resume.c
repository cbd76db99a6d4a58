/* glovebox resume: gives a run a new lease. */
#include "cli/runs.h"
#include "cli/verb.h"

static bool resume(gb_invocation *invocation, gb_error *err)
{
    char id[GB_ID_SIZE];
    GB_AUTO(gb_client) *client = NULL;
    return gb_run_named(invocation->operands[0], id, err) && gb_client_open_default(&client, err) &&
           gb_client_await_on_run(client, id, "resume", NULL, NULL, err);
}

static const gb_action action = {
    .operands = "RUN",
    .summary = "Go on with a suspended run, and with what it has kept",
    .operands_min = 1,
    .operands_max = 1,
    .run = resume,
};

const gb_verb gb_verb_resume = {&action, 1};
