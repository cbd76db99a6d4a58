/* glovebox show: one run, and all that it did in order. */
#include "base/text.h"
#include "cli/listing.h"
#include "cli/runs.h"
#include "cli/verb.h"

#include <stdio.h>
#include <string.h>

#define USUAL_LIMIT 1000
#define MARGIN 22 /* the width of a time, and a gap */

typedef struct show_options {
    bool all, json;
} show_options;

static void print_field(const json_t *run, const char *heading, const char *field)
{
    GB_AUTO_FREE char *shown = gb_show_text(json_object_get(run, field));
    printf("%-7s %s\n", heading, shown);
}

static void print_run(const json_t *run)
{
    print_field(run, "run", "run_id");
    print_field(run, "tenant", "tenant_id");
    print_field(run, "state", "state");
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(run, "labels"), name, value)
    {
        GB_AUTO_FREE char *shown_name = gb_printable(name);
        GB_AUTO_FREE char *shown = gb_show_text(value);
        printf("%-7s %s=%s\n", "label", shown_name, shown);
    }
    putchar('\n');
}

/* Each line is marked, so that a command's text cannot pass for an event or a detail. */
static void print_text(const char *text)
{
    GB_AUTO_FREE char *lines = gb_copy_string(text);
    for (char *rest = lines; rest && *rest;) {
        GB_AUTO_FREE char *shown = gb_printable(strsep(&rest, "\n"));
        printf("%*s| %s\n", MARGIN, "", shown);
    }
}

static void print_event(const json_t *event)
{
    GB_AUTO_FREE char *time = gb_show_second(json_object_get(event, "at"));
    GB_AUTO_FREE char *title = gb_show_text(json_object_get(event, "title"));
    GB_AUTO_FREE char *outcome = gb_show_text(json_object_get(event, "outcome"));
    printf("%-*s%s: %s\n", MARGIN, time, title, outcome);
    const char *text = gb_json_string(json_object_get(event, "text"));
    print_text(text ? text : "");
    const json_t *details = json_object_get(event, "details");
    for (size_t i = 0; i < json_array_size(details); i++) {
        GB_AUTO_FREE char *detail = gb_show_text(json_array_get(details, i));
        printf("%*s  %s\n", MARGIN, "", detail);
    }
}

static bool show(gb_invocation *invocation, gb_error *err)
{
    const show_options *options = invocation->options;
    char id[GB_ID_SIZE];
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *run = NULL, *events = NULL;
    if (!gb_run_named(invocation->operands[0], id, err) || !gb_client_open_default(&client, err))
        return false;
    GB_AUTO_FREE char *target = gb_format("/v1/runs/%s", id);
    if (!gb_client_get(client, target, &run, err) || !gb_run_id(run, id, err))
        return false;
    GB_AUTO_FREE char *path = gb_run_target(id, "timeline");
    size_t most = options->all ? SIZE_MAX : USUAL_LIMIT;
    if (!gb_fetch_pages(client, path, NULL, "events", most, &events, err))
        return false;
    if (json_array_size(events) >= most)
        fputs("glovebox: these are the latest events, and --all shows every one\n", stderr);
    if (options->json) {
        json_auto_t *both = json_pack("{s:O, s:O}", "run", run, "events", events);
        gb_print_json(both);
        return true;
    }
    print_run(run);
    for (size_t i = json_array_size(events); i-- > 0;)
        print_event(json_array_get(events, i));
    return true;
}

static const gb_option options[] = {
    {"all", GB_OPTION_FLAG, offsetof(show_options, all), .letter = 'a',
     .help = "show more than the latest 1000 events"},
    {"json", GB_OPTION_FLAG, offsetof(show_options, json),
     .help = "print {\"run\": {...}, \"events\": [...]}, newest first"},
};

static const gb_action action = {
    .operands = "RUN",
    .summary = "Show a run's calls, kills, changed files, hosts, approvals and artifacts in order",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(show_options),
    .operands_min = 1,
    .operands_max = 1,
    .run = show,
};

const gb_verb gb_verb_show = {&action, 1};
