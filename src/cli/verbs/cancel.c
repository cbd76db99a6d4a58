/* glovebox cancel: ends runs by id or by label. */
#include "base/error.h"
#include "base/text.h"
#include "cli/runs.h"
#include "cli/verb.h"

#include <stdio.h>
#include <string.h>

typedef struct cancel_options {
    gb_strings labels;
} cancel_options;

static bool has_labels(const json_t *run, const gb_strings *labels)
{
    for (size_t i = 0; i < labels->count; i++) {
        const char *label = labels->items[i];
        size_t key_length = strcspn(label, "=");
        const char *value =
            gb_json_string(json_object_getn(json_object_get(run, "labels"), label, key_length));
        if (!value || strcmp(value, label + key_length + 1) != 0)
            return false;
    }
    return true;
}

static bool select_by_label(gb_client *client, const gb_strings *labels, gb_strings *ids,
                            gb_error *err)
{
    for (size_t i = 0; i < labels->count; i++) {
        GB_AUTO_FREE char *shown = gb_printable(labels->items[i]);
        if (shown[0] == '=' || !strchr(shown, '='))
            return GB_FAIL(err, GB_BAD_REQUEST, "--label takes KEY=VALUE, not \"%s\"", shown);
    }
    json_auto_t *runs = NULL;
    if (!gb_client_list_runs(client, false, labels->items[0], &runs, err))
        return false;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        char id[GB_ID_SIZE];
        if (!gb_run_id(json_array_get(runs, i), id, err))
            return false;
        if (has_labels(json_array_get(runs, i), labels))
            gb_strings_add(ids, id);
    }
    if (ids->count == 0)
        fputs("glovebox: no active or suspended run matches\n", stderr);
    return true;
}

static bool select_by_id(const gb_invocation *invocation, gb_strings *ids, gb_error *err)
{
    for (size_t i = 0; i < invocation->operand_count; i++) {
        char id[GB_ID_SIZE];
        if (!gb_run_named(invocation->operands[i], id, err))
            return false;
        gb_strings_add(ids, id);
    }
    return true;
}

static bool cancel(gb_invocation *invocation, gb_error *err)
{
    const gb_strings *labels = &((const cancel_options *)invocation->options)->labels;
    if ((labels->count > 0) == (invocation->operand_count > 0))
        return GB_FAIL(err, GB_BAD_REQUEST, "give either run ids or --label KEY=VALUE");
    GB_AUTO(gb_client) *client = NULL;
    GB_AUTO_STRINGS ids = {0};
    if (!gb_client_open_default(&client, err) ||
        !(labels->count ? select_by_label(client, labels, &ids, err)
                        : select_by_id(invocation, &ids, err)))
        return false;

    /* One run that cannot be cancelled spares none of the others. */
    for (size_t i = 0; i < ids.count; i++) {
        gb_error refusal = {0};
        if (gb_client_act_on_run(client, ids.items[i], "cancel", &refusal)) {
            puts(ids.items[i]);
        } else if (!labels->count || refusal.status != GB_RUN_NOT_ACTIVE) {
            fprintf(stderr, "glovebox: %s: %s\n", ids.items[i], refusal.message);
            invocation->exit_code = EXIT_FAILURE;
        }
    }
    return true;
}

static const gb_option options[] = {
    {"label", GB_OPTION_STRINGS, offsetof(cancel_options, labels), "KEY=VALUE",
     .help = "cancel every run that has all of these labels"},
};

static const gb_action action = {
    .operands = "[RUN]...",
    .summary = "End runs and destroy their sandboxes",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(cancel_options),
    .operands_max = SIZE_MAX,
    .run = cancel,
};

const gb_verb gb_verb_cancel = {&action, 1};
