/* glovebox approval: the calls that wait for a person's yes. */
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"
#include "cli/listing.h"
#include "cli/verb.h"

#include <stdio.h>
#include <string.h>

typedef struct approval_options {
    bool all, json;
} approval_options;

static char *as_destinations(json_t *destinations)
{
    GB_AUTO_BUFFER text = {0};
    for (size_t i = 0; i < json_array_size(destinations); i++) {
        json_t *destination = json_array_get(destinations, i);
        GB_AUTO_FREE char *host = gb_show_text(json_object_get(destination, "host"));
        GB_AUTO_FREE char *port = gb_show_text(json_object_get(destination, "port"));
        gb_buffer_printf(&text, "%s%s:%s", i ? " " : "", host, port);
    }
    return gb_buffer_take(&text);
}

/* In ASCII, so that a model's text cannot reorder or hide what the approver reads. */
static char *as_json(json_t *value)
{
    GB_AUTO_FREE char *text = json_dumps(value, JSON_ENSURE_ASCII);
    return gb_printable_json(text ? text : "-");
}

static char *as_names(json_t *names)
{
    GB_AUTO_BUFFER text = {0};
    for (size_t i = 0; i < json_array_size(names); i++) {
        GB_AUTO_FREE char *name = gb_show_text(json_array_get(names, i));
        gb_buffer_printf(&text, "%s%s", i ? "," : "", name);
    }
    return text.length ? gb_buffer_take(&text) : gb_copy_string("no credential");
}

static char *as_extent(json_t *run_classes)
{
    return gb_copy_string(json_array_size(run_classes) ? "every command of the run" : "this call");
}

/* A block each, since neither the arguments nor the destinations may be cut to fit a column. */
static void print_approval(const json_t *approval)
{
    static const gb_column lines[] = {
        {"approval", "approval_id", gb_show_text},
        {"state", "state", gb_show_text},
        {"tenant", "tenant_id", gb_show_text},
        {"run", "run_id", gb_show_text},
        {"tool", "tool", gb_show_text},
        {"arguments", "arguments", as_json},
        {"opens", "destinations", as_destinations},
        {"lends", "credentials", as_names},
        {"for", "run_classes", as_extent},
        {"expires", "expires_at", gb_show_second},
        {"decided by", "decided_by", gb_show_text},
    };
    for (const gb_column *line = lines; line < lines + GB_COUNT(lines); line++) {
        GB_AUTO_FREE char *shown = line->show(json_object_get(approval, line->field));
        printf("%-10s %s\n", line->heading, shown);
    }
}

static void explain_empty(gb_client *client)
{
    json_auto_t *tenant = NULL;
    gb_client_get(client, "/v1/tenant", &tenant, &(gb_error){0});
    GB_AUTO_FREE char *scopes = as_names(json_object_get(tenant, "scopes"));
    GB_AUTO_FREE char *name = gb_show_text(json_object_get(tenant, "tenant_id"));
    if (!tenant || strstr(scopes, "operator"))
        fputs("glovebox: no approval is waiting\n", stderr);
    else
        fprintf(stderr,
                "glovebox: no approval is waiting for the tenant %s. To decide other tenants', a "
                "token needs the scopes approve and operator.\n",
                name);
}

static bool list(gb_invocation *invocation, gb_error *err)
{
    const approval_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *approvals = NULL;
    if (!gb_client_open_default(&client, err) ||
        !gb_fetch_pages(client, "/v1/approvals", options->all ? NULL : "&state=pending",
                        "approvals", SIZE_MAX, &approvals, err))
        return false;
    if (options->json)
        gb_print_listing("approvals", approvals);
    else if (json_array_size(approvals) == 0)
        explain_empty(client);
    for (size_t i = 0; !options->json && i < json_array_size(approvals); i++) {
        fputs(i ? "\n" : "", stdout);
        print_approval(json_array_get(approvals, i));
    }
    return true;
}

static bool decide(const char *id, const char *verdict, gb_error *err)
{
    if (!gb_is_id(id))
        return GB_FAIL(err, GB_BAD_REQUEST, "give an id from \"glovebox approval list\"");
    GB_AUTO(gb_client) *client = NULL;
    GB_AUTO_FREE char *target = gb_format("/v1/approvals/%s/%s", id, verdict);
    json_auto_t *approval = NULL;
    if (!gb_client_open_default(&client, err) ||
        !gb_client_post(client, target, NULL, &approval, err))
        return false;
    print_approval(approval);
    return true;
}

static bool approve(gb_invocation *invocation, gb_error *err)
{
    return decide(invocation->operands[0], "approve", err);
}

static bool deny(gb_invocation *invocation, gb_error *err)
{
    return decide(invocation->operands[0], "deny", err);
}

static const gb_option list_options[] = {
    {"all", GB_OPTION_FLAG, offsetof(approval_options, all), .letter = 'a',
     .help = "include those that are decided, used or expired"},
    {"json", GB_OPTION_FLAG, offsetof(approval_options, json),
     .help = "print {\"approvals\": [...]} with every field"},
};

static const gb_action actions[] = {
    {"list", NULL, "List the calls that wait for an approval", list_options, GB_COUNT(list_options),
     sizeof(approval_options), .run = list},
    {"approve", "ID", "Let one call reach the destinations that its approval lists",
     .operands_min = 1, .operands_max = 1, .run = approve},
    {"deny", "ID", "Refuse an approval that has not been used", .operands_min = 1,
     .operands_max = 1, .run = deny},
};

const gb_verb gb_verb_approval = {actions, GB_COUNT(actions)};
