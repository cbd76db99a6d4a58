#include "keeper/start.h"

#include <string.h>

static void add(gb_buffer *start, const char *text)
{
    gb_buffer_append(start, text, strlen(text) + 1);
}

static void add_variable(gb_buffer *start, const char *name, const char *value)
{
    gb_buffer_printf(start, "%s=", name);
    add(start, value);
}

void gb_put_start(gb_link *channel, const gb_spec *spec, const gb_order *order,
                  const char *directory, bool has_proxy)
{
    gb_start head = {.pids_max = (uint32_t)spec->limits.pids_max,
                     .argument_count = (uint32_t)order->argv.count,
                     .has_stdin = order->has_stdin,
                     .has_proxy = has_proxy};
    GB_AUTO_BUFFER start = {0};
    gb_buffer_append(&start, &head, sizeof head);
    GB_AUTO_FREE char *absolute =
        gb_format(GB_WORKSPACE_ROOT "%s%s", *directory ? "/" : "", directory);
    add(&start, absolute);
    add(&start, order->bridge_socket);
    for (size_t i = 0; i < order->argv.count; i++)
        add(&start, order->argv.items[i]);

    add_variable(&start, "PWD", absolute);
    for (const char *const *entry = spec->environment; *entry; entry++)
        add(&start, *entry);
    if (*order->bridge_socket) {
        add_variable(&start, "GLOVEBOX_BRIDGE_SOCKET", order->bridge_socket);
        add_variable(&start, "GLOVEBOX_BRIDGE_TOKEN", order->bridge_token);
    }
    gb_link_put(channel, GB_CHANNEL_START, 0, start.data, start.length);
}
