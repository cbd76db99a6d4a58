#include "worker/calls/tool.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/calls/admission.h"
#include "worker/calls/audit.h"
#include "worker/calls/remote_tool.h"
#include "worker/calls/restore.h"
#include "worker/calls/sandbox.h"
#include "worker/egress/consent.h"

#include <glovebox/workspace.h>
#include <string.h>

#define GB_ENTRY(name) extern const gb_tool gb_tool_##name;
#include "tools.inc"
#undef GB_ENTRY

const gb_tool *const gb_tools[] = {
#define GB_ENTRY(name) &gb_tool_##name,
#include "tools.inc"
#undef GB_ENTRY
    NULL,
};

const char *const gb_trust_names[] = {"EXTERNAL_UNTRUSTED", "INTERNAL_TOOL", NULL};

static const gb_field remote_arguments[] = {GB_APPROVAL_ID_FIELD, {0}};

static const gb_field remote_result[] = {
    {"text", GB_STRING, .about = "All of the tool's text."},
    {"json", GB_OBJECT, .about = "Its structured result.", .nullable = true},
    {"attachments", GB_ARRAY, .about = "Its images, links and other blocks, as it sent them.",
     .element = &(const gb_field){.type = GB_OBJECT}},
    {"is_error", GB_BOOLEAN, .about = "The tool ran, and says that it failed."},
    GB_TRUST_FIELD,
    {0},
};

const gb_tool gb_remote_tool = {
    .name = GB_MCP_TOOL_PREFIX "{name}.{tool}",
    .description =
        "Calls a tool of one of the tenant's MCP servers, with that tool's own arguments.",
    .scope = GB_SCOPE_HTTP_FETCH,
    .side_effect = "SANDBOX_NETWORK",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = remote_arguments,
    .result = remote_result,
    .run = gb_remote_tool_run,
};

static bool find_tool(const char *name, const gb_tool **tool, gb_error *err)
{
    *tool = &gb_remote_tool;
    if (gb_is_remote_tool(name))
        return true;
    for (size_t i = 0; gb_tools[i]; i++)
        if (strcmp(gb_tools[i]->name, name) == 0) {
            *tool = gb_tools[i];
            return true;
        }
    GB_AUTO_BUFFER known = {0};
    for (size_t i = 0; gb_tools[i]; i++)
        gb_buffer_printf(&known, "%s%s", i ? ", " : "", gb_tools[i]->name);
    return GB_FAIL(err, GB_NOT_FOUND, "there is no tool \"%.100s\": choose from %s", name,
                   known.data);
}

static bool is_empty(const json_t *value)
{
    return (json_is_string(value) || json_is_array(value) || json_is_object(value)) &&
           json_string_length(value) + json_array_size(value) + json_object_size(value) == 0;
}

/* Many models send every optional argument, with an empty value in those that they do not want. */
static void drop_empty_arguments(const gb_tool *tool, json_t *arguments)
{
    for (const gb_field *field = tool->arguments; field->name; field++)
        if (field->optional && !field->keeps_empty &&
            is_empty(json_object_get(arguments, field->name)))
            json_object_del(arguments, field->name);
}

static json_t *audited_arguments(const gb_tool *tool, const json_t *arguments)
{
    json_t *kept = json_object();
    for (const gb_field *field = tool->arguments; field->name; field++) {
        json_t *value = json_object_get(arguments, field->name);
        if (field->audited && value)
            json_object_set(kept, field->name, value);
    }
    /* A long source is cut in the trail, and its digest still says which it was. */
    const char *source = gb_member_text(kept, json_object_get(kept, "code") ? "code" : "source");
    if (source) {
        char sha256[GB_SHA256_SIZE];
        gb_sha256(source, strlen(source), sha256);
        json_object_set_new(kept, "source_sha256", json_string(sha256));
    }
    /* An approver should see which variables a call sets, and nobody their values. */
    json_t *env = json_object_get(arguments, "env");
    json_auto_t *names = json_array();
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at))
        json_array_append_new(names, json_string(json_object_iter_key(at)));
    if (env)
        json_object_set(kept, "env_names", names);
    return kept;
}

/* The server checks the rest, which an approver needs to see. As text, it can be cut to fit. */
static bool read_remote_arguments(const gb_config *config, const json_t *arguments,
                                  json_t **audited, gb_error *err)
{
    json_auto_t *ours =
        json_pack("{s:O*}", "approval_id", json_object_get(arguments, "approval_id"));
    json_auto_t *theirs = json_copy((json_t *)arguments);
    bool valid = gb_schema_validate(config, remote_arguments, ours, GB_TOOL_VALIDATION, err);
    GB_AUTO_BUFFER text = {0};
    json_object_del(theirs, "approval_id");
    gb_json_append(&text, theirs);
    *audited = audited_arguments(&gb_remote_tool, valid ? ours : NULL);
    json_object_set_new(*audited, "input", json_string(text.data));
    return valid;
}

static bool read_arguments(const gb_config *config, const gb_tool *tool, json_t *arguments,
                           json_t **audited, gb_error *err)
{
    drop_empty_arguments(tool, arguments);
    if (tool == &gb_remote_tool)
        return read_remote_arguments(config, arguments, audited, err);
    /* An invalid call is recorded too, but not its arguments, since nothing has bounded them. */
    bool valid = gb_schema_validate(config, tool->arguments, arguments, GB_TOOL_VALIDATION, err);
    *audited = audited_arguments(tool, valid ? arguments : NULL);
    return valid;
}

/* What a file tool did to a workspace that is gone is gone too, so it is safe to do again. */
static bool run_tool(const gb_tool *tool, gb_run_call *call, const json_t *arguments,
                     json_t **result, gb_error *err)
{
    return tool->run(call, arguments, result, err) ||
           (call->uses_workspace && gb_run_call_recover(call, err) &&
            tool->run(call, arguments, result, err)) ||
           gb_run_call_explain(call, err);
}

bool gb_tool_call(gb_worker *worker, const gb_caller *caller, const char *name, json_t *arguments,
                  json_t **result, gb_error *err)
{
    const gb_tool *tool = NULL;
    if (!find_tool(name, &tool, err))
        return false;
    json_auto_t *audited = NULL;
    bool valid = read_arguments(worker->config, tool, arguments, &audited, err);
    if (!gb_principal_require(caller->principal, tool->scope, err)) {
        gb_audit_refusal(worker, caller, name, audited, err->status);
        return false;
    }
    gb_run_call *call = NULL;
    if (!gb_run_call_begin(worker, caller, name, audited, &call, err))
        return false;
    bool done = valid && run_tool(tool, call, arguments, result, err);
    if (done && !caller->attachment)
        gb_run_call_report_restore(call, *result);
    call->result = done ? *result : NULL;
    gb_run run = call->run;
    /* A call that only came back too early costs the run nothing, and a script's is held. */
    bool suspends = call->hold_ran_out ||
                    (!caller->script_call_id && !gb_member_text(arguments, "approval_id"));
    gb_run_call_end(call, done ? GB_OK : err->status);
    if (!done && err->status == GB_APPROVAL_REQUIRED && suspends)
        gb_consent_suspend(worker->leases, &run, err);
    if (done && !json_object_get(*result, "trust"))
        json_object_set_new(*result, "trust",
                            json_string(gb_trust_names[GB_TRUST_EXTERNAL_UNTRUSTED]));
    return done;
}

bool gb_tool_check_path(const gb_config *config, const json_t *value, gb_error *err)
{
    (void)config;
    GB_AUTO_FREE char *path = gb_unescape_name(json_string_value(value));
    return gb_path_check(path, strlen(path), err);
}

char *gb_tool_path(const json_t *arguments, const char *name)
{
    const char *escaped = gb_member_text(arguments, name);
    return gb_unescape_name(escaped ? escaped : ".");
}
