/* glovebox ps: lists runs. */
#include "base/text.h"
#include "cli/runs.h"
#include "cli/verb.h"

#include <stdio.h>
#include <string.h>

typedef struct ps_options {
    bool all, json;
} ps_options;

static char *as_text(json_t *value)
{
    const char *text = gb_json_string(value);
    return gb_printable(text ? text : "-");
}

static char *as_yes_or_no(json_t *value)
{
    return gb_copy_string(json_is_true(value) ? "yes" : "no");
}

static char *as_second(json_t *value)
{
    GB_AUTO_FREE char *time = as_text(value);
    return strchr(time, '.') ? gb_format("%.*sZ", (int)strcspn(time, "."), time) : GB_TAKE(time);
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

static const struct {
    const char *heading, *field;
    char *(*show)(json_t *value);
} columns[] = {
    {"RUN", "run_id", as_text},      {"TENANT", "tenant_id", as_text},
    {"STATE", "state", as_text},     {"SANDBOX", "has_sandbox", as_yes_or_no},
    {"IMAGE", "image", as_text},     {"CREATED", "created_at", as_second},
    {"LABELS", "labels", as_labels},
};

static void print_table(const json_t *runs)
{
    const size_t across = GB_COUNT(columns);
    GB_AUTO_STRINGS cells = {0};
    for (size_t i = 0; i < across; i++)
        gb_strings_add(&cells, columns[i].heading);
    for (size_t row = 0; row < json_array_size(runs); row++)
        for (size_t i = 0; i < across; i++)
            gb_strings_adopt(&cells, columns[i].show(json_object_get(json_array_get(runs, row),
                                                                     columns[i].field)));
    size_t widths[GB_COUNT(columns)] = {0};
    for (size_t i = 0; i < cells.count; i++)
        widths[i % across] = GB_MAX(widths[i % across], strlen(cells.items[i]));
    for (size_t i = 0; i < cells.count; i++) {
        if (i % across == across - 1)
            puts(cells.items[i]);
        else
            printf("%-*s  ", (int)widths[i % across], cells.items[i]);
    }
}

static bool ps(gb_invocation *invocation, gb_error *err)
{
    const ps_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *runs = NULL;
    if (!gb_client_open_default(&client, err) ||
        !gb_runs_list(client, options->all, NULL, &runs, err))
        return false;
    if (options->json) {
        json_auto_t *listing = json_pack("{s:O}", "runs", runs);
        json_dumpf(listing, stdout, JSON_COMPACT);
        putchar('\n');
    } else {
        print_table(runs);
    }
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
