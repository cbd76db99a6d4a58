/* glovebox drain: stops admission, and waits until no run is active. */
#include "base/error.h"
#include "cli/client.h"
#include "cli/verb.h"

#include <stdio.h>
#include <time.h>

#define ASK_AGAIN_MS 200 /* the API has no way to wait for a change */

typedef struct drain_options {
    bool undo;
} drain_options;

static bool count_active(const json_t *status, json_int_t *active, gb_error *err)
{
    int draining;
    if (json_unpack((json_t *)status, "{s:b, s:I}", "draining", &draining, "active_runs", active))
        return GB_FAIL(err, GB_INTERNAL, "the server's status does not count its runs");
    return draining ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the server admits runs again: the drain was undone, or the worker restarted");
}

static bool await_idle(gb_client *client, gb_error *err)
{
    for (json_int_t shown = 0;;) {
        json_auto_t *status = NULL;
        json_int_t active;
        if (!gb_client_get(client, "/v1/status", &status, err) ||
            !count_active(status, &active, err))
            return false;
        if (active == 0)
            return true;
        if (active != shown)
            fprintf(stderr, "Waiting for %lld active run%s to end.\n", active,
                    active == 1 ? "" : "s");
        shown = active;
        nanosleep(&(struct timespec){.tv_nsec = ASK_AGAIN_MS * 1000000L}, NULL);
    }
}

static bool drain(gb_invocation *invocation, gb_error *err)
{
    const drain_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *body = options->undo ? json_pack("{s:b}", "draining", false) : json_object();
    if (!gb_client_open_default(&client, err) ||
        !gb_client_post(client, "/v1/drain", body, NULL, err) ||
        (!options->undo && !await_idle(client, err)))
        return false;
    puts(options->undo ? "The server admits new runs."
                       : "Drained. \"glovebox drain --undo\" admits new runs again.");
    return true;
}

static const gb_option options[] = {
    {"undo", GB_OPTION_FLAG, offsetof(drain_options, undo), .help = "admit new runs again"},
};

static const gb_action action = {
    .summary = "Refuse new runs, and wait for the active ones to end",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(drain_options),
    .run = drain,
};

const gb_verb gb_verb_drain = {&action, 1};
