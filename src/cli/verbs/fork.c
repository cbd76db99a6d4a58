/* glovebox fork: copies a run, and prints the copies' ids. */
#include "base/error.h"
#include "cli/runs.h"
#include "cli/verb.h"

#include <stdio.h>

typedef struct fork_options {
    const char *count;
    bool memory;
} fork_options;

static bool fork_run(gb_invocation *invocation, gb_error *err)
{
    const fork_options *options = invocation->options;
    char *rest;
    long long count = strtoll(options->count ? options->count : "1", &rest, 10);
    if (*rest || count < 1)
        return GB_FAIL(err, GB_BAD_REQUEST, "--count takes a whole number from 1");
    char id[GB_ID_SIZE];
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *body =
        json_pack("{s:I, s:b}", "count", (json_int_t)count, "memory", options->memory);
    json_auto_t *reply = NULL;
    if (!gb_run_named(invocation->operands[0], id, err) || !gb_client_open_default(&client, err) ||
        !gb_client_await_on_run(client, id, "fork", body, &reply, err))
        return false;
    gb_print_sandbox_events(reply, NULL);
    const json_t *runs = json_object_get(reply, "runs");
    for (size_t i = 0; i < json_array_size(runs); i++) {
        if (!gb_run_id(json_array_get(runs, i), id, err))
            return false;
        puts(id);
    }
    return true;
}

static const gb_option options[] = {
    {"count", GB_OPTION_TEXT, offsetof(fork_options, count), "N", .letter = 'n',
     .help = "how many copies to make (1)"},
    {"memory", GB_OPTION_FLAG, offsetof(fork_options, memory),
     .help = "copy the running processes too"},
};

static const gb_action action = {
    .operands = "RUN",
    .summary = "Copy a run into new runs, and print their ids",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(fork_options),
    .operands_min = 1,
    .operands_max = 1,
    .run = fork_run,
};

const gb_verb gb_verb_fork = {&action, 1};
