/* The bridge's requests, from their text to the tools and back. The input is the lines that a
 * script writes, with $TOKEN for its token. */
#include "fuzz/support/target.h"
#include "fuzz/support/worker.h"
#include "ports/cell.h"
#include "worker/calls/tool.h"

#include <string.h>

static gb_buffer script_says;

/* Nothing ends the script while it waits for a reply. */
int __wrap_gb_bridge_abandoned_fd(const gb_bridge_call *call);
int __wrap_gb_bridge_abandoned_fd(const gb_bridge_call *call)
{
    (void)call;
    return -1;
}

static const gb_tool *tool_of(const json_t *request)
{
    const gb_tool *const *tool = gb_tools;
    for (const char *name = gb_member_text(request, "call"); *tool; tool++) {
        size_t dot = strcspn((*tool)->name, ".");
        if (strlen(name) > dot && strcmp(name + dot + 1, (*tool)->name + dot + 1) == 0 &&
            strncmp(name, (*tool)->name, dot) == 0)
            break;
    }
    return *tool;
}

/* Only a line with the token gets a result, and never one of a tool that runs code. */
static bool is_served(const gb_execute_options *options, const char *line, size_t size)
{
    GB_AUTO_FREE char *text = options->on_bridge(options->context, NULL, line, size);
    json_auto_t *request = NULL, *reply = NULL;
    REQUIRE(text && !strchr(text, '\n'));
    REQUIRE_OK(gb_json_parse(text, strlen(text), &reply, &err));
    REQUIRE(json_object_size(reply) == 1);
    json_t *result = json_object_get(reply, "result");
    if (!result) {
        check_failure(reply);
        return false;
    }
    REQUIRE_OK(gb_json_parse(line, size, &request, &err));
    REQUIRE(strcmp(gb_member_text(request, "token"), options->bridge->token) == 0);
    const gb_tool *tool = tool_of(request);
    REQUIRE(tool && strcmp(tool->side_effect, "CODE_EXECUTION") != 0 &&
            tool->scope != GB_SCOPE_HTTP_FETCH);
    for (const gb_field *field = tool->result; field->name; field++)
        REQUIRE(field->optional || json_object_get(result, field->name));
    return true;
}

__typeof__(gb_execute_cell) __real_gb_execute_cell, __wrap_gb_execute_cell;
bool __wrap_gb_execute_cell(gb_execution *port, const gb_handle *handle, const gb_command *command,
                            const gb_execute_options *options, gb_cell *cell, gb_result **result,
                            gb_error *err)
{
    GB_AUTO_BUFFER lines = {0};
    fill_in(script_says.data, script_says.length, "$TOKEN", options->bridge->token, &lines);
    gb_buffer_append_text(&lines, "\n");
    size_t served = 0;
    while (lines.length) {
        size_t size = (size_t)((char *)memchr(lines.data, '\n', lines.length) - lines.data);
        served += is_served(options, lines.data, size);
        gb_buffer_consume(&lines, size + 1);
    }
    REQUIRE(served <= BRIDGE_CALLS_MAX);
    gb_buffer_release(&script_says);
    gb_command bare = *command; /* the fake would keep a copy of the input */
    bare.stdin_data = NULL;
    bare.stdin_size = 0;
    return __real_gb_execute_cell(port, handle, &bare, options, cell, result, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const stage *on = the_stage();
    fill_in_ids(data, size, &script_says);
    json_auto_t *arguments = json_pack("{s:s, s:s}", "language", "python", "source", "pass");
    json_auto_t *result = NULL;
    REQUIRE_OK(
        gb_tool_call(on->worker, &on->caller, "sandbox.run_script", arguments, &result, &err));
    REQUIRE(!script_says.data);
    check_json(result);
    return 0;
}
