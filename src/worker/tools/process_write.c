#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/calls/processes.h"
#include "worker/calls/tool.h"

#include <string.h>

#define INPUT_BYTES_MAX (1024 * 1024)
#define TIMEOUT_MS 20000

static const gb_field argument_fields[] = {
    GB_PROCESS_ID_FIELD,
    {"input", GB_STRING, .about = "Sent as it is, so end a line with \\n.", .optional = true,
     .any_bytes = true},
    {"input_base64", GB_STRING, .about = "Input that is not text.", .optional = true},
    {"end", GB_BOOLEAN, .about = "Then closes its input, or hangs up its terminal.",
     .optional = true, .audited = true},
    {"terminal", GB_OBJECT, .about = "A new size.", .optional = true, .audited = true,
     .members = gb_terminal_fields},
    {0},
};

static const gb_field result_fields[] = {
    {"byte_count", GB_INTEGER, .about = "Less than was sent if its input is closed or it ended."},
    GB_TRUST_FIELD,
    {0},
};

static bool read_input(const json_t *arguments, gb_buffer *input, gb_error *err)
{
    const json_t *text = json_object_get(arguments, "input");
    const char *encoded = gb_member_text(arguments, "input_base64");
    if (text && encoded)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "send only one of input and input_base64");
    if (encoded && !gb_decode_base64(encoded, strlen(encoded), input))
        return GB_FAIL(err, GB_TOOL_VALIDATION, "input_base64 is not base64");
    if (text)
        gb_buffer_append(input, json_string_value(text), json_string_length(text));
    return input->length <= INPUT_BYTES_MAX ||
           GB_FAIL(err, GB_TOOL_VALIDATION, "the input is over 1 MiB: send it in several calls");
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_BUFFER input = {0};
    GB_AUTO_PROCESS_LINK link = GB_NO_PROCESS_LINK;
    uint32_t size = gb_terminal_size(arguments);
    if (!read_input(arguments, &input, err) || !gb_run_call_open_input(call, arguments, &link, err))
        return false;
    if (size && !link.process.has_terminal)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "the process was started without a terminal: leave terminal out");
    link.deadline = gb_now_ms() + TIMEOUT_MS;
    if (size)
        gb_link_put_number(&link.link, GB_WIRE_RESIZE, 0, size);
    if (!gb_process_send(&link, input.data, input.length, call->caller.cancel, err))
        return false;
    if (gb_member_flag(arguments, "end"))
        gb_link_put(&link.link, GB_WIRE_END, 0, NULL, 0);
    if (!gb_process_finish_input(&link, call->caller.cancel, err))
        return false;
    *result = json_pack("{s:I}", "byte_count", (json_int_t)link.byte_count);
    return true;
}

const gb_tool gb_tool_process_write = {
    .name = "process.write",
    .description =
        "Sends input to a process from process.start, or closes its input. Call process.read for "
        "its answer. On a terminal, \\u0003 is Ctrl-C and \\u0004 is Ctrl-D.",
    .scope = GB_SCOPE_SANDBOX_EXECUTE,
    .side_effect = "PROCESS_CONTROL",
    .risk = "HIGH",
    .idempotency = "NON_IDEMPOTENT",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
