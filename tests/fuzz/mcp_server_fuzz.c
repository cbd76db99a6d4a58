/* What a tenant's MCP server answers, read as a plain body and as a stream of events. The response
 * is then used as a listing and as a tool's result. */
#include "egress/head.h"
#include "fuzz/support/target.h"
#include "worker/egress/mcp/headers.h"
#include "worker/egress/mcp/listing.h"
#include "worker/egress/mcp/reply.h"
#include "worker/egress/mcp/servers.h"

#include <string.h>

static bool read_events(gb_mcp_reply *reply, const char *data, size_t size, size_t step)
{
    gb_error err;
    for (size_t at = 0; at < size; at += step)
        if (!gb_mcp_reply_take_events(reply, data + at, GB_MIN(step, size - at), &err))
            return false;
    return true;
}

static void use_tool(const json_t *tool, json_t *arguments)
{
    GB_AUTO_FREE char *flat = gb_mcp_tool_flat_name("crm", gb_member_text(tool, "name"));
    REQUIRE(strlen(flat) <= 64 && !strchr(flat, '.') && gb_is_mcp_tool_name(flat));
    GB_AUTO_STRINGS headers = {0};
    json_auto_t *params =
        json_pack("{s:O, s:O}", "name", json_object_get(tool, "name"), "arguments", arguments);
    gb_mcp_headers_add(&headers, "tools/call", params, json_object_get(tool, "inputSchema"));
    for (size_t i = 0; i < headers.count; i++)
        REQUIRE(gb_is_http_value(headers.items[i], strlen(headers.items[i])));
}

static void use(const json_t *message)
{
    json_t *result = json_object_get(message, "result");
    if (!json_is_object(result))
        return;
    json_auto_t *given = gb_mcp_reply_tool_result(result), *tools = json_array();
    REQUIRE(json_is_string(json_object_get(given, "text")));
    gb_error err;
    gb_mcp_listing_add(tools, result, &err);
    REQUIRE(json_array_size(tools) <= GB_MCP_TOOLS_MAX);
    for (size_t i = 0; i < json_array_size(tools); i++)
        use_tool(json_array_get(tools, i), result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    GB_AUTO_MCP_REPLY plain = {.id = 1};
    GB_AUTO_MCP_REPLY whole = {.id = 1};
    GB_AUTO_MCP_REPLY trickled = {.id = 1};
    gb_error err;
    gb_mcp_reply_take_body(&plain, text, size);
    gb_mcp_reply_end_body(&plain, &err);
    /* How the bytes are cut into packets changes nothing. */
    REQUIRE(read_events(&whole, text, size, size) == read_events(&trickled, text, size, 1));
    REQUIRE(whole.message ? json_equal(whole.message, trickled.message) : !trickled.message);
    use(plain.message);
    use(whole.message);
    return 0;
}
