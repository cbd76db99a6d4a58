/* glovebox ps: lists runs. */
#include "base/text.h"
#include "cli/listing.h"
#include "cli/runs.h"
#include "cli/verb.h"

typedef struct ps_options {
    bool all, json;
} ps_options;

static char *as_yes_or_no(json_t *value)
{
    return gb_copy_string(json_is_true(value) ? "yes" : "no");
}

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
    {"RUN", "run_id", gb_show_text},  {"TENANT", "tenant_id", gb_show_text},
    {"STATE", "state", gb_show_text}, {"SANDBOX", "has_sandbox", as_yes_or_no},
    {"IMAGE", "image", gb_show_text}, {"CREATED", "created_at", gb_show_second},
    {"LABELS", "labels", as_labels},
};

static bool ps(gb_invocation *invocation, gb_error *err)
{
    const ps_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *runs = NULL;
    if (!gb_client_open_default(&client, err) ||
        !gb_runs_list(client, options->all, NULL, &runs, err))
        return false;
    if (options->json)
        gb_print_listing("runs", runs);
    else
        gb_print_table(columns, GB_COUNT(columns), runs);
    return true;
}

static const gb_option options[] = {
    {"all", GB_OPTION_FLAG, offsetof(ps_options, all), .letter = 'a',
     .help = "include runs that have ended"},
    {"json", GB_OPTION_FLAG, offsetof(ps_options, json),
     .help = "print {\"runs\": [...]} with every field"},
};

static const gb_action action = {
    .summary = "List active and suspended runs",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(ps_options),
    .run = ps,
};

const gb_verb gb_verb_ps = {&action, 1};
