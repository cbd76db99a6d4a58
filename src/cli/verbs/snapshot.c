/* glovebox snapshot create | list | rm */
#include "base/error.h"
#include "base/id.h"
#include "cli/listing.h"
#include "cli/runs.h"
#include "cli/verb.h"
#include "config/config.h"

#include <stdio.h>

typedef struct snapshot_options {
    const char *name, *run;
    bool memory, json;
} snapshot_options;

static bool create(gb_invocation *invocation, gb_error *err)
{
    const snapshot_options *options = invocation->options;
    char run_id[GB_ID_SIZE];
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *body = json_pack("{s:b, s:o*}", "memory", options->memory, "name",
                                  options->name ? gb_json_name(options->name) : NULL);
    json_auto_t *created = NULL;
    if (!gb_run_named(invocation->operands[0], run_id, err) ||
        !gb_client_open_default(&client, err) ||
        !gb_client_await_on_run(client, run_id, "snapshots", body, &created, err))
        return false;
    gb_print_sandbox_events(created, NULL);
    GB_AUTO_FREE char *id = gb_show_text(json_object_get(created, "snapshot_id"));
    if (options->json)
        gb_print_json(created);
    else
        puts(id);
    return true;
}

static char *as_size(json_t *bytes)
{
    return gb_format_size((uint64_t)json_integer_value(bytes));
}

static bool list(gb_invocation *invocation, gb_error *err)
{
    static const gb_column columns[] = {
        {"SNAPSHOT", "snapshot_id", gb_show_text},
        {"NAME", "name", gb_show_text},
        {"SIZE", "byte_count", as_size},
        {"MEMORY", "memory", gb_show_flag},
        {"KEPT", "kept", gb_show_flag},
        {"IMAGE", "image", gb_show_text},
        {"CREATED", "created_at", gb_show_second},
        {"RUN", "run_id", gb_show_text},
    };
    const snapshot_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    GB_AUTO_BUFFER parameters = {0};
    json_auto_t *snapshots = NULL;
    gb_add_parameter(&parameters, "run", options->run);
    if (!gb_client_open_default(&client, err) ||
        !gb_fetch_pages(client, "/v1/snapshots", parameters.data, "snapshots", SIZE_MAX, &snapshots,
                        err))
        return false;
    if (options->json)
        gb_print_listing("snapshots", snapshots);
    else
        gb_print_table(columns, GB_COUNT(columns), snapshots);
    return true;
}

static bool remove_all(gb_invocation *invocation, gb_error *err)
{
    for (size_t i = 0; i < invocation->operand_count; i++)
        if (!gb_is_id(invocation->operands[i]))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "give ids or names from \"glovebox snapshot list\"");
    GB_AUTO(gb_client) *client = NULL;
    if (!gb_client_open_default(&client, err))
        return false;
    /* One that cannot be deleted spares none of the others. */
    for (size_t i = 0; i < invocation->operand_count; i++) {
        const char *named = invocation->operands[i];
        GB_AUTO_FREE char *target = gb_format("/v1/snapshots/%s", named);
        gb_error refusal;
        if (gb_client_send(client, &(gb_request){"DELETE", .target = target}, NULL, &refusal)) {
            puts(named);
        } else {
            fprintf(stderr, "glovebox: %s: %s\n", named, refusal.message);
            invocation->exit_code = EXIT_FAILURE;
        }
    }
    return true;
}

#define FIELD(name) offsetof(snapshot_options, name)

static const gb_option create_options[] = {
    {"memory", GB_OPTION_FLAG, FIELD(memory), .help = "save the running processes too"},
    {"name", GB_OPTION_TEXT, FIELD(name), "NAME", .help = "name it, so that it does not expire"},
    {"json", GB_OPTION_FLAG, FIELD(json), .help = "print every field"},
};

static const gb_option list_options[] = {
    {"run", GB_OPTION_TEXT, FIELD(run), "RUN", .help = "only those of this run"},
    {"json", GB_OPTION_FLAG, FIELD(json), .help = "print {\"snapshots\": [...]} with every field"},
};

static const gb_action actions[] = {
    {"create", "RUN", "Store a run's files, and print the snapshot's id", create_options,
     GB_COUNT(create_options), sizeof(snapshot_options), 1, 1, .run = create},
    {"list", NULL, "List the snapshots, newest first", list_options, GB_COUNT(list_options),
     sizeof(snapshot_options), .run = list},
    {"rm", "SNAPSHOT...", "Delete snapshots, by id or name", .operands_min = 1,
     .operands_max = SIZE_MAX, .run = remove_all},
};

const gb_verb gb_verb_snapshot = {actions, GB_COUNT(actions)};
