/* glovebox ps: lists runs, and a cluster's executors. */
#include "base/text.h"
#include "cli/listing.h"
#include "cli/runs.h"
#include "cli/usage.h"
#include "cli/verb.h"

#include <stdio.h>
#include <string.h>

#define SANDBOX_COLUMN 3
#define USAGE_COLUMNS 3 /* the last ones, shown only if some run has a sandbox to measure */
#define MEASURED_MAX 1000

typedef struct ps_options {
    bool all, json;
} ps_options;

static char *as_labels(json_t *labels)
{
    GB_AUTO_BUFFER text = {0};
    const char *key;
    json_t *value;
    json_object_foreach(labels, key, value)
        gb_buffer_printf(&text, "%s%s=%s", text.length ? "," : "", key,
                         json_is_string(value) ? json_string_value(value) : "");
    return gb_printable(text.length ? text.data : "-");
}

static const gb_column columns[] = {
    {"RUN", "run_id", gb_show_text},           {"TENANT", "tenant_id", gb_show_text},
    {"STATE", "state", gb_show_text},          {"SANDBOX", "has_sandbox", gb_show_flag},
    {"IMAGE", "image", gb_show_text},          {"CREATED", "created_at", gb_show_second},
    {"LABELS", "labels", as_labels},           {"CPU", "cpu_millicores", gb_show_cpu},
    {"MEMORY", "memory_bytes", gb_show_bytes}, {"COMMAND", "command", gb_show_line},
};

static const gb_column executor_columns[] = {
    {"EXECUTOR", "address", gb_show_text},    {"STATE", "state", gb_show_text},
    {"SANDBOXES", "sandboxes", gb_show_text}, {"MAX", "max_sandboxes", gb_show_text},
    {"POOLED", "pooled", gb_show_text},       {"ERROR", "error", gb_show_text},
};

/* Only an operator may see them, and a server of an earlier release has none. */
static bool list_executors(gb_client *client, json_t **executors, gb_error *err)
{
    json_auto_t *reply = NULL;
    if (!gb_client_get(client, "/v1/executors", &reply, err))
        return err->status == GB_FORBIDDEN || err->status == GB_NOT_FOUND;
    json_t *listed = json_object_get(reply, "executors");
    *executors = json_array_size(listed) ? json_incref(listed) : NULL;
    return true;
}

static void name_executors(json_t *runs, const json_t *executors)
{
    json_auto_t *addresses = json_object();
    for (size_t i = 0; i < json_array_size(executors); i++) {
        const json_t *executor = json_array_get(executors, i);
        const json_t *ids = json_object_get(executor, "run_ids");
        for (size_t j = 0; j < json_array_size(ids); j++)
            json_object_set(addresses, json_string_value(json_array_get(ids, j)),
                            json_object_get(executor, "address"));
    }
    for (size_t i = 0; i < json_array_size(runs); i++) {
        json_t *run = json_array_get(runs, i);
        json_t *address =
            json_object_get(addresses, json_string_value(json_object_get(run, "run_id")));
        json_object_set(run, "executor", address ? address : json_null());
    }
}

/* Gives the number of columns to show. A server of an earlier release measures nothing. */
static size_t add_usage(gb_client *client, json_t *runs)
{
    json_auto_t *reply = NULL, *by_id = json_object();
    gb_fetch_usage(client, NULL, MEASURED_MAX, &reply, &(gb_error){0});
    const json_t *entries = json_object_get(reply, "usage");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        json_object_set(by_id,
                        json_string_value(json_object_get(json_object_get(entry, "run"), "run_id")),
                        entry);
    }
    for (size_t i = 0; i < json_array_size(runs); i++) {
        json_t *run = json_array_get(runs, i);
        json_object_update(
            run, json_object_get(by_id, json_string_value(json_object_get(run, "run_id"))));
    }
    return GB_COUNT(columns) - (json_array_size(entries) ? 0 : USAGE_COLUMNS);
}

static void print_cluster(json_t *runs, json_t *executors, size_t across, bool as_json)
{
    name_executors(runs, executors);
    if (as_json) {
        json_auto_t *both = json_pack("{s:O, s:O}", "runs", runs, "executors", executors);
        gb_print_json(both);
        return;
    }
    gb_column placed[GB_COUNT(columns)];
    memcpy(placed, columns, sizeof columns);
    placed[SANDBOX_COLUMN] = (gb_column){"EXECUTOR", "executor", gb_show_text};
    gb_print_table(executor_columns, GB_COUNT(executor_columns), executors);
    putchar('\n');
    gb_print_table(placed, across, runs);
}

static bool ps(gb_invocation *invocation, gb_error *err)
{
    const ps_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *runs = NULL;
    json_auto_t *executors = NULL;
    if (!gb_client_open_default(&client, err) ||
        !gb_client_list_runs(client, options->all, NULL, &runs, err) ||
        !list_executors(client, &executors, err))
        return false;
    size_t across = options->json ? 0 : add_usage(client, runs);
    if (executors)
        print_cluster(runs, executors, across, options->json);
    else if (options->json)
        gb_print_listing("runs", runs);
    else
        gb_print_table(columns, across, runs);
    return true;
}

static const gb_option options[] = {
    {"all", GB_OPTION_FLAG, offsetof(ps_options, all), .letter = 'a',
     .help = "include runs that have ended"},
    {"json", GB_OPTION_FLAG, offsetof(ps_options, json),
     .help = "print {\"runs\": [...]} with every field"},
};

static const gb_action action = {
    .summary = "List active and suspended runs, and a cluster's executors",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(ps_options),
    .run = ps,
};

const gb_verb gb_verb_ps = {&action, 1};
