/* glovebox drain: stops admission, and waits until no run is active. */
#include "base/error.h"
#include "cli/client.h"
#include "cli/verb.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define ASK_AGAIN_MS 200 /* the API has no way to wait for a change */

typedef struct drain_options {
    const char *executor;
    bool undo;
} drain_options;

/* A cluster's runs go on through its other workers, so there only this one's calls are awaited. */
static bool count_active(gb_client *client, json_int_t *active, const char **what, gb_error *err)
{
    json_auto_t *status = NULL;
    int draining;
    if (!gb_client_get(client, "/v1/status", &status, err))
        return false;
    if (json_unpack(status, "{s:b, s:I}", "draining", &draining, "active_runs", active))
        return GB_FAIL(err, GB_INTERNAL, "the server's status does not count its runs");
    *active -= json_integer_value(json_object_get(status, "idle_kept_runs"));
    const json_t *calls = json_object_get(status, "calls");
    if (calls) {
        *active = json_integer_value(calls);
        *what = "call";
    }
    return draining ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the server admits runs again: the drain was undone, or the worker restarted%s",
                   calls ? ", or GLOVEBOX_URL names a load balancer and not one worker" : "");
}

/* One that is no longer listed holds no runs. */
static bool count_placed(gb_client *client, const char *address, json_int_t *active, gb_error *err)
{
    json_auto_t *reply = NULL;
    if (!gb_client_get(client, "/v1/executors", &reply, err))
        return false;
    const json_t *executors = json_object_get(reply, "executors");
    *active = 0;
    for (size_t i = 0; i < json_array_size(executors); i++) {
        const json_t *executor = json_array_get(executors, i);
        const char *its = gb_json_string(json_object_get(executor, "address"));
        if (!its || strcmp(its, address) != 0)
            continue;
        if (!json_is_true(json_object_get(executor, "drained")))
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor's drain was undone");
        *active = (json_int_t)json_array_size(json_object_get(executor, "run_ids"));
    }
    return true;
}

static bool await_idle(gb_client *client, const char *executor, gb_error *err)
{
    for (json_int_t shown = 0;;) {
        json_int_t active;
        const char *what = "active run";
        if (!(executor ? count_placed(client, executor, &active, err)
                       : count_active(client, &active, &what, err)))
            return false;
        if (active <= 0)
            return true;
        if (active != shown)
            fprintf(stderr, "Waiting for %lld %s%s to end.\n", active, what,
                    active == 1 ? "" : "s");
        shown = active;
        nanosleep(&(struct timespec){.tv_nsec = ASK_AGAIN_MS * 1000000L}, NULL);
    }
}

static bool drain(gb_invocation *invocation, gb_error *err)
{
    const drain_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    const char *executor = options->executor;
    json_auto_t *body = json_pack("{s:b}", "draining", !options->undo);
    if (executor)
        json_object_set_new(body, "executor", gb_json_name(executor));
    if (!gb_client_open_default(&client, err) ||
        !gb_client_post(client, "/v1/drain", body, NULL, err) ||
        (!options->undo && !await_idle(client, executor, err)))
        return false;
    if (options->undo)
        printf("The %s admits new runs.\n", executor ? "executor" : "server");
    else
        printf("Drained. \"glovebox drain%s%s --undo\" admits new runs again.\n",
               executor ? " --executor " : "", executor ? executor : "");
    return true;
}

static const gb_option options[] = {
    {"executor", GB_OPTION_TEXT, offsetof(drain_options, executor), "HOST:PORT",
     .help = "drain this executor of a cluster, in place of the worker"},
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
