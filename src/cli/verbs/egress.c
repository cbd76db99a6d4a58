/* glovebox egress: what runs have connected to, and what they could. */
#include "base/error.h"
#include "base/id.h"
#include "cli/listing.h"
#include "cli/numbers.h"
#include "cli/runs.h"
#include "cli/verb.h"
#include "config/config.h"
#include "config/grants.h"
#include "egress/names.h"

#include <stdio.h>
#include <string.h>

#define USUAL_LIMIT 1000
#define LIMIT_MAX 1000000

typedef struct egress_options {
    const char *config, *run, *tenant, *host, *since, *until, *limit;
    bool refused, json;
} egress_options;

static bool explain(const char *config_file, const char *host, uint16_t port, json_t **verdict,
                    gb_error *err)
{
    if (config_file || !gb_client_has_url()) {
        GB_AUTO(gb_config) *config = NULL;
        if (!gb_config_load(config_file, NULL, &config, err))
            return false;
        *verdict = gb_grants_explain(&config->egress, host, port);
        return true;
    }
    GB_AUTO(gb_client) *client = NULL;
    GB_AUTO_BUFFER target = {0};
    gb_buffer_printf(&target, "/v1/egress/check?port=%u", port);
    gb_add_parameter(&target, "host", host);
    return gb_client_open_default(&client, err) && gb_client_get(client, target.data, verdict, err);
}

static const gb_column class_columns[] = {
    {"CLASS", "class", gb_show_text},     {"POLICY", "policy", gb_show_text},
    {"OUTCOME", "outcome", gb_show_text}, {"REASON", "reason", gb_show_text},
    {"ADDRESS", "address", gb_show_text}, {"WHY", "explanation", gb_show_text},
};

static bool check(gb_invocation *invocation, gb_error *err)
{
    const egress_options *options = invocation->options;
    const char *asked = invocation->operands[0];
    size_t host_length;
    uint16_t port = 0;
    if (strchr(asked, '/') || !gb_authority_split(asked, strlen(asked), &host_length, &port) ||
        !port)
        return GB_FAIL(err, GB_BAD_REQUEST, "give HOST:PORT, such as api.example.com:443");
    char host[GB_HOST_SIZE];
    gb_host_read(asked, host_length, host);
    json_auto_t *verdict = NULL;
    if (!explain(options->config, host, port, &verdict, err))
        return false;
    bool reachable = json_is_true(json_object_get(verdict, "reachable"));
    invocation->exit_code = !reachable;
    if (options->json) {
        gb_print_json(verdict);
        return true;
    }
    printf("%s:%u %s be reached.\n\n", host, port, reachable ? "can" : "cannot");
    gb_print_table(class_columns, GB_COUNT(class_columns), json_object_get(verdict, "classes"));
    return true;
}

static const gb_column decision_columns[] = {
    {"TIME", "at", gb_show_second},       {"TENANT", "tenant_id", gb_show_text},
    {"RUN", "run_id", gb_show_text},      {"HOST", "host", gb_show_text},
    {"PORT", "port", gb_show_text},       {"ADDRESS", "address", gb_show_text},
    {"OUTCOME", "outcome", gb_show_text}, {"REASON", "reason", gb_show_text},
    {"SENT", "bytes_sent", gb_show_text}, {"RECEIVED", "bytes_received", gb_show_text},
};

static bool fetch_decisions(const egress_options *options, size_t most, json_t **decisions,
                            gb_error *err)
{
    if (options->run && !gb_is_id(options->run))
        return GB_FAIL(err, GB_BAD_REQUEST, "--run takes a run's id: see \"glovebox ps --all\"");
    /* A run's own route needs no operator's token. */
    bool of_run = options->run && !options->tenant;
    GB_AUTO_FREE char *path =
        of_run ? gb_run_target(options->run, "egress") : gb_copy_string("/v1/egress");
    GB_AUTO_BUFFER parameters = {0};
    gb_add_parameter(&parameters, "run", of_run ? NULL : options->run);
    gb_add_parameter(&parameters, "tenant", options->tenant);
    gb_add_parameter(&parameters, "host", options->host);
    gb_add_parameter(&parameters, "since", options->since);
    gb_add_parameter(&parameters, "until", options->until);
    gb_add_parameter(&parameters, "outcome", options->refused ? "refused" : NULL);
    GB_AUTO(gb_client) *client = NULL;
    return gb_client_open_default(&client, err) &&
           gb_fetch_pages(client, path, parameters.data, "decisions", most, decisions, err);
}

static bool show_log(gb_invocation *invocation, gb_error *err)
{
    const egress_options *options = invocation->options;
    uint64_t limit = USUAL_LIMIT;
    if (!gb_read_count("--limit", options->limit, 1, LIMIT_MAX, &limit, err))
        return false;
    json_auto_t *newest_first = NULL;
    if (!fetch_decisions(options, limit + 1, &newest_first, err))
        return false;
    json_auto_t *decisions = json_array();
    for (size_t i = GB_MIN(json_array_size(newest_first), limit); i > 0; i--)
        json_array_append(decisions, json_array_get(newest_first, i - 1));
    if (options->json)
        gb_print_listing("decisions", decisions);
    else
        gb_print_table(decision_columns, GB_COUNT(decision_columns), decisions);
    if (json_array_size(newest_first) > limit)
        fprintf(stderr, "glovebox: these are the latest %zu; raise --limit for more\n", limit);
    return true;
}

#define FIELD(name) offsetof(egress_options, name)

static const gb_option check_options[] = {
    {"config", GB_OPTION_TEXT, FIELD(config), "FILE",
     .help = "judge by this file, and not by GLOVEBOX_URL or the default file"},
    {"json", GB_OPTION_FLAG, FIELD(json), .help = "print one JSON object"},
};

static const gb_option log_options[] = {
    {"run", GB_OPTION_TEXT, FIELD(run), "RUN", .help = "only this run's"},
    {"tenant", GB_OPTION_TEXT, FIELD(tenant), "TENANT", .help = "only this tenant's"},
    {"host", GB_OPTION_TEXT, FIELD(host), "HOST", .help = "only those about this host"},
    {"since", GB_OPTION_TEXT, FIELD(since), "TIME",
     .help = "from 2026-03-17, 2026-03-17T09:30+01:00 or 2h ago; UTC by default"},
    {"until", GB_OPTION_TEXT, FIELD(until), "TIME", .help = "before this time"},
    {"refused", GB_OPTION_FLAG, FIELD(refused), .help = "only refusals"},
    {"limit", GB_OPTION_TEXT, FIELD(limit), "N", .help = "the latest N (default: 1000)"},
    {"json", GB_OPTION_FLAG, FIELD(json), .help = "print {\"decisions\": [...]} with every field"},
};

static const gb_action actions[] = {
    {"check", "HOST:PORT", "Explain whether a sandbox could reach a host; exits with 1 if not",
     check_options, GB_COUNT(check_options), sizeof(egress_options), .operands_min = 1,
     .operands_max = 1, .failure_code = 2, .run = check},
    {"log", NULL, "List what runs tried to connect to, oldest first", log_options,
     GB_COUNT(log_options), sizeof(egress_options), .run = show_log},
};

const gb_verb gb_verb_egress = {actions, GB_COUNT(actions)};
