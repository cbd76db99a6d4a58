#include "worker/fronts/mcp/remote.h"

#include "base/text.h"
#include "worker/calls/excerpt.h"
#include "worker/calls/overflow.h"
#include "worker/calls/remote_tool.h"
#include "worker/calls/tool.h"
#include "worker/common/media.h"

#define TEXT_BYTES 6000

static json_t *describe(const gb_mcp_profile *profile, const json_t *tool)
{
    json_t *schema = json_object_get(tool, "input_schema");
    json_t *properties = json_object_get(schema, "properties");
    if (!gb_mcp_needs_approval(profile, GB_GRANT_NETWORK))
        json_object_del(properties, "approval_id");
    json_object_set_new(properties, "run_id",
                        gb_mcp_run_argument(gb_mcp_has_own_run(profile->request)));
    // clang-format off
    return json_pack("{s:O, s:O, s:O, s:{s:b, s:b, s:b, s:b}}",
        "name", json_object_get(tool, "flat_name"),
        "description", json_object_get(tool, "description"),
        "inputSchema", schema,
        "annotations",
            "readOnlyHint", false, "destructiveHint", true, "idempotentHint", false,
            "openWorldHint", true);
    // clang-format on
}

bool gb_mcp_list_remote_tools(const gb_mcp_profile *profile, json_t *tools, gb_error *err)
{
    const gb_mcp_request *request = profile->request;
    const gb_principal *principal = request->caller.principal;
    json_auto_t *remote = NULL;
    if (!(principal->scopes & gb_remote_tool.scope) || !gb_mcp_can_reach(profile, GB_GRANT_NETWORK))
        return true;
    if (!gb_remote_tools_list(request->worker->db, principal->tenant_id, true, &remote, err))
        return false;
    for (size_t i = 0; i < json_array_size(remote); i++)
        json_array_append_new(tools, describe(profile, json_array_get(remote, i)));
    return true;
}

void gb_mcp_reduce_remote_result(gb_worker *worker, const gb_run *run, json_t *value,
                                 json_t *pictures)
{
    const json_t *attachments = json_object_get(value, "attachments");
    json_t *others = json_array();
    for (size_t i = 0; i < json_array_size(attachments); i++)
        if (!gb_pictures_add_encoded(pictures,
                                     json_object_get(json_array_get(attachments, i), "data")))
            json_array_append(others, json_array_get(attachments, i));
    json_object_set_new(value, "attachments", others);
    const json_t *text = json_object_get(value, "text");
    const gb_output output = {.data = (char *)json_string_value(text),
                              .length = json_string_length(text)};
    if (output.length <= TEXT_BYTES)
        return;
    gb_overflow kept = gb_keep_overflow(worker, run, "text", &output, TEXT_BYTES);
    json_object_set_new(value, "artifact", kept.ref);
    json_object_set_new(value, "text", gb_excerpt(&output, TEXT_BYTES, kept.note, false));
}
