/* The execution port's public functions: they check, then call the adapter. */
#include "base/error.h"
#include "ports/adapter.h"
#include "ports/cell.h"
#include "ports/values.h"

bool gb_provision(gb_execution *port, const gb_spec *spec, gb_handle *handle, gb_error *err)
{
    gb_spec current;
    gb_handle made = {0};
    if (!gb_read_sized(&current, sizeof current, spec, err) || !gb_spec_check(&current, err) ||
        !port->methods->provision(port, &current, &made, err))
        return false;
    *handle = made;
    return true;
}

bool gb_call_output(gb_call *call, gb_stream stream, const void *data, size_t size)
{
    if (call->options.on_output)
        return call->options.on_output(call->options.context, stream, data, size);
    gb_buffer_append(stream == GB_STDOUT ? &call->standard_output : &call->standard_error, data,
                     size);
    return true;
}

bool gb_call_take_turn(gb_call *call, gb_error *err)
{
    const gb_execute_options *options = &call->options;
    return !options->on_turn ||
           options->on_turn(options->context, &call->command.timeout_seconds, err);
}

void gb_call_started(const gb_call *call)
{
    if (call->options.on_start)
        call->options.on_start(call->options.context);
}

bool gb_call_is_awaited(const gb_call *call)
{
    return !call->options.is_awaited || call->options.is_awaited(call->options.context);
}

static void take_output(gb_buffer *collected, gb_output *output)
{
    output->length = collected->length;
    output->data = gb_buffer_take(collected);
}

bool gb_execute(gb_execution *port, const gb_handle *handle, const gb_command *command,
                const gb_execute_options *options, gb_result **result, gb_error *err)
{
    return gb_execute_cell(port, handle, command, options, NULL, result, err);
}

bool gb_execute_cell(gb_execution *port, const gb_handle *handle, const gb_command *command,
                     const gb_execute_options *options, gb_cell *cell, gb_result **result,
                     gb_error *err)
{
    gb_call call = {.cell = cell};
    if (!gb_read_sized(&call.command, sizeof call.command, command, err) ||
        !gb_read_sized(&call.options, sizeof call.options, options, err) ||
        !gb_handle_check(handle, err) || !gb_command_check(&call.command, err))
        return false;
    if (call.options.bridge && (!call.options.bridge->token || !call.options.on_bridge))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "a bridge needs a token and on_bridge");
    call.command.working_directory = gb_path_from_root(call.command.working_directory);

    GB_AUTO(gb_result) *made = gb_alloc(sizeof *made);
    bool done = port->methods->execute(port, handle, &call, made, err);
    take_output(&call.standard_output, &made->standard_output);
    take_output(&call.standard_error, &made->standard_error);
    if (!done)
        return false;
    made->timed_out = made->killed_by == GB_KILL_TIMEOUT;
    if (made->killed_by)
        made->exit_code = -1;
    *result = GB_TAKE(made);
    return true;
}

bool gb_destroy(gb_execution *port, const gb_handle *handle, gb_error *err)
{
    return gb_handle_check(handle, err) && port->methods->destroy(port, handle, err);
}

void gb_execution_free(gb_execution *port)
{
    if (port)
        port->methods->free(port);
}
