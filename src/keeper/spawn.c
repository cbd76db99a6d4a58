#include "keeper/spawn.h"

#include <string.h>

static void add(gb_buffer *frame, const char *text)
{
    gb_buffer_append(frame, text, strlen(text) + 1);
}

static void add_all(gb_buffer *frame, const char *const *texts)
{
    for (; *texts; texts++)
        add(frame, *texts);
}

static void add_variable(gb_buffer *frame, const char *name, const char *value)
{
    gb_buffer_printf(frame, "%s=", name);
    add(frame, value);
}

void gb_spawn_encode(gb_spawn_head head, const gb_spec *spec, const gb_order *order,
                     const char *directory, gb_buffer *frame)
{
    head.pids_max = (uint32_t)spec->limits.pids_max;
    head.argument_count = (uint32_t)order->argv.count;
    head.caller_variable_count = (uint32_t)order->environment.count;
    head.has_stdin = order->has_stdin;
    gb_buffer_append(frame, &head, sizeof head);
    if (*directory && !order->absolute_directory)
        gb_buffer_append_text(frame, GB_WORKSPACE_ROOT "/");
    add(frame, order->absolute_directory ? order->absolute_directory : directory);
    add(frame, order->user ? order->user : "");
    add(frame, order->bridge_socket);
    add_all(frame, gb_strings_vector(&order->argv));
    add_all(frame, gb_strings_vector(&order->environment));
    add_all(frame, spec->environment);
    if (head.has_proxy && order->broker.authorities && *order->broker.authorities)
        add_variable(frame, GB_AUTHORITIES_VARIABLE, order->broker.authorities);
    if (*order->bridge_socket) {
        add_variable(frame, "GLOVEBOX_BRIDGE_SOCKET", order->bridge_socket);
        add_variable(frame, "GLOVEBOX_BRIDGE_TOKEN", order->bridge_token);
    }
}
