/* glovebox audit: the calls of all runs, newest first. */
#include "base/error.h"
#include "base/units.h"
#include "cli/listing.h"
#include "cli/numbers.h"
#include "cli/usage.h"
#include "cli/verb.h"

#define USUAL_LIMIT 100
#define LIMIT_MAX 100000

typedef struct audit_options {
    const char *run, *tenant, *since, *until, *limit;
    bool json;
} audit_options;

static char *as_duration(json_t *ms)
{
    return json_is_integer(ms) ? gb_round_duration(json_integer_value(ms)) : gb_copy_string("-");
}

static const gb_column columns[] = {
    {"TIME", "started_at", gb_show_second}, {"TENANT", "tenant_id", gb_show_text},
    {"RUN", "run_id", gb_show_short_id},    {"TOKEN", "token_id", gb_show_short_id},
    {"TOOL", "tool", gb_show_text},         {"OUTCOME", "outcome", gb_show_text},
    {"EXIT", "exit_code", gb_show_text},    {"KILLED", "killed_by", gb_show_text},
    {"TOOK", "duration_ms", as_duration},   {"WHAT", "summary", gb_show_line},
};

static bool audit(gb_invocation *invocation, gb_error *err)
{
    const audit_options *options = invocation->options;
    uint64_t limit = USUAL_LIMIT;
    if (!gb_read_count("--limit", options->limit, 1, LIMIT_MAX, &limit, err))
        return false;
    GB_AUTO_BUFFER parameters = {0};
    gb_add_parameter(&parameters, "run", options->run);
    gb_add_parameter(&parameters, "tenant", options->tenant);
    gb_add_parameter(&parameters, "since", options->since);
    gb_add_parameter(&parameters, "until", options->until);
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *calls = NULL;
    if (!gb_client_open_default(&client, err) ||
        !gb_fetch_pages(client, "/v1/audit", parameters.data, "calls", limit, &calls, err))
        return false;
    if (options->json)
        gb_print_listing("calls", calls);
    else
        gb_print_table(columns, GB_COUNT(columns), calls);
    return true;
}

#define FIELD(name) offsetof(audit_options, name)

static const gb_option options[] = {
    {"run", GB_OPTION_TEXT, FIELD(run), "RUN", .help = "only this run's"},
    {"tenant", GB_OPTION_TEXT, FIELD(tenant), "TENANT", .help = "only this tenant's"},
    {"since", GB_OPTION_TEXT, FIELD(since), "TIME",
     .help = "from this time, date or age, such as 2026-03-17 or 2h"},
    {"until", GB_OPTION_TEXT, FIELD(until), "TIME", .help = "before this one"},
    {"limit", GB_OPTION_TEXT, FIELD(limit), "COUNT", .help = "the most to show; 100 by default"},
    {"json", GB_OPTION_FLAG, FIELD(json), .help = "print {\"calls\": [...]} with every field"},
};

static const gb_action action = {
    .summary = "List the calls in the audit trail, newest first",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(audit_options),
    .run = audit,
};

const gb_verb gb_verb_audit = {&action, 1};
