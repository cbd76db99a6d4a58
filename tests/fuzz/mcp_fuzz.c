/* MCP messages, from their text to the tools and back. The input's first line is the headers
 * MCP-Protocol-Version, Mcp-Method and Mcp-Name, with spaces between, and the rest is the body. */
#include "fuzz/support/target.h"
#include "fuzz/support/worker.h"
#include "worker/fronts/mcp/protocol.h"

#include <string.h>

#define RESULT_BYTES_MAX (32 * 1024)

static void check_tool_result(const json_t *result)
{
    const json_t *block = json_array_get(json_object_get(result, "content"), 0);
    const char *text = gb_member_text(block, "text");
    json_auto_t *value = NULL;
    REQUIRE(text);
    REQUIRE_OK(gb_json_parse(text, strlen(text), &value, &err));
    REQUIRE(gb_mcp_weight(value) <= RESULT_BYTES_MAX);
    if (gb_member_flag(result, "isError"))
        check_failure(value);
    else
        REQUIRE(json_equal(value, json_object_get(result, "structuredContent")));
}

/* `asked` is NULL if the body could not be read. */
static void check_reply(const json_t *asked, const json_t *reply)
{
    const json_t *id = json_object_get(asked, "id");
    const json_t *result = json_object_get(reply, "result");
    const json_t *error = json_object_get(reply, "error");
    check_json(reply);
    REQUIRE(strcmp(gb_member_text(reply, "jsonrpc"), "2.0") == 0 && !result != !error);
    REQUIRE(gb_rpc_is_id(id) ? json_equal(id, json_object_get(reply, "id"))
                             : error && !json_object_get(reply, "id"));
    if (error)
        REQUIRE(gb_member_text(error, "message") &&
                json_integer_value(json_object_get(error, "code")) != GB_RPC_INTERNAL_ERROR);
    else if (strcmp(gb_member_text(asked, "method"), "tools/call") == 0)
        check_tool_result(result);
}

/* A request gets one reply, and a well-formed notification none. */
static void answer(gb_mcp_request request, const json_t *message)
{
    json_auto_t *reply = NULL;
    if (!gb_mcp_admit(&request, message, &reply)) {
        check_reply(message, reply);
        return;
    }
    reply = gb_mcp_answer(&request);
    if (json_object_get(message, "id") && json_object_get(message, "method"))
        check_reply(message, reply);
    else
        REQUIRE(!reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const stage *on = the_stage();
    gb_mcp_request request = {on->worker, on->caller, .options.image = "base"};
    request.caller.run_id = NULL;
    GB_AUTO_BUFFER text = {0};
    fill_in_ids(data, size, &text);
    size_t length = strcspn(text.data, "\n");
    GB_AUTO_FREE char *line = gb_copy_bytes(text.data, length);
    char *headers = length ? line : NULL;
    request.headers.version = strsep(&headers, " ");
    request.headers.method = strsep(&headers, " ");
    request.headers.name = headers;

    json_auto_t *body = NULL, *refusal = NULL;
    if (!gb_rpc_parse(text.data + length, text.length - length, &body, &refusal))
        check_reply(NULL, refusal);
    else if (json_is_object(body))
        answer(request, body);
    else
        REQUIRE(json_array_size(body) > 0 && json_array_size(body) <= GB_MCP_BATCH_MAX);
    for (size_t i = 0; i < json_array_size(body); i++)
        answer(request, json_array_get(body, i));
    return 0;
}
