#include "keeper/start.h"

#include <string.h>
#include <strings.h>

static const char *const fixed[] = {
    ("HOME=" GB_WORKSPACE_ROOT),
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "TMPDIR=/tmp",
};

/* Caches and installed packages go to /tmp, where they are nobody's changed files. */
static const char *const defaults[] = {
    "LANG=C.UTF-8",
    "XDG_CACHE_HOME=/tmp/.cache",
    "PYTHONUSERBASE=/tmp/.local",
    "npm_config_cache=/tmp/.cache/npm",
};

static void add(gb_buffer *start, const char *text)
{
    gb_buffer_append(start, text, strlen(text) + 1);
}

static void add_variable(gb_buffer *start, const char *name, const char *value)
{
    gb_buffer_printf(start, "%s=", name);
    add(start, value);
}

static bool is_set(const char *const *environment, const char *entry)
{
    size_t length = strcspn(entry, "=") + 1;
    while (*environment && strncmp(*environment, entry, length) != 0)
        environment++;
    return *environment;
}

/* Under a grant the guest names the only proxy that there is. */
static bool names_a_proxy(const char *entry)
{
    return strncasecmp(entry, "http_proxy=", 11) == 0 ||
           strncasecmp(entry, "https_proxy=", 12) == 0 || strncasecmp(entry, "no_proxy=", 9) == 0;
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
    for (size_t i = 0; i < GB_COUNT(fixed); i++)
        add(&start, fixed[i]);
    for (size_t i = 0; i < GB_COUNT(defaults); i++)
        if (!is_set(spec->environment, defaults[i]))
            add(&start, defaults[i]);
    for (const char *const *entry = spec->environment; *entry; entry++)
        if (!has_proxy || !names_a_proxy(*entry))
            add(&start, *entry);
    if (*order->bridge_socket) {
        add_variable(&start, "GLOVEBOX_BRIDGE_SOCKET", order->bridge_socket);
        add_variable(&start, "GLOVEBOX_BRIDGE_TOKEN", order->bridge_token);
    }
    gb_link_put(channel, GB_CHANNEL_START, 0, start.data, start.length);
}
