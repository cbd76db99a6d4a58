#include "guest/variables.h"

#include "images/catalog.h"

#include <glovebox/workspace.h>

#include <string.h>
#include <strings.h>

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Caches and installed packages go to /tmp, where they are nobody's changed files. */
static const char *const defaults[] = {
    "LANG=C.UTF-8",
    "XDG_CACHE_HOME=/tmp/.cache",
    "PYTHONUSERBASE=/tmp/.local",
    "npm_config_cache=/tmp/.cache/npm",
};

/* The place of the variable that `entry` names, or NULL. */
static char **find(const gb_strings *environment, const char *entry)
{
    size_t length = strcspn(entry, "=") + 1;
    for (size_t i = 0; i < environment->count; i++)
        if (strncmp(environment->items[i], entry, length) == 0)
            return &environment->items[i];
    return NULL;
}

void gb_variables_set(gb_strings *environment, const char *entry)
{
    char **place = find(environment, entry);
    if (!place) {
        gb_strings_add(environment, entry);
        return;
    }
    free(*place);
    *place = gb_copy_string(entry);
}

static void set_unless_given(gb_strings *environment, const char *entry)
{
    if (!find(environment, entry))
        gb_strings_add(environment, entry);
}

static void forget_proxies(gb_strings *environment)
{
    gb_strings kept = {0};
    for (size_t i = 0; i < environment->count; i++) {
        const char *entry = environment->items[i];
        if (strncasecmp(entry, "http_proxy=", 11) != 0 &&
            strncasecmp(entry, "https_proxy=", 12) != 0 && strncasecmp(entry, "no_proxy=", 9) != 0)
            gb_strings_add(&kept, entry);
    }
    gb_strings_release(environment);
    *environment = kept;
}

static void name_the_proxy(gb_strings *environment, int port)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    forget_proxies(environment);
    for (size_t i = 0; i < GB_COUNT(names); i++)
        gb_strings_adopt(environment, gb_format("%s=http://127.0.0.1:%d", names[i], port));
    gb_strings_add(environment, "no_proxy=localhost,127.0.0.1,::1," GB_SANDBOX_HOSTNAME);
    gb_strings_add(environment, "NO_PROXY=localhost,127.0.0.1,::1," GB_SANDBOX_HOSTNAME);
    gb_strings_add(environment, "NODE_USE_ENV_PROXY=1");
    gb_strings_adopt(environment,
                     gb_format("JAVA_TOOL_OPTIONS=-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%d "
                               "-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=%d",
                               port, port));
}

const char *gb_variables_search_path(const gb_manifest *manifest)
{
    char **path = find(&manifest->environment, "PATH=");
    return path ? *path + strlen("PATH=") : USUAL_PATH;
}

void gb_variables_complete(const gb_manifest *manifest, int proxy_port, gb_strings *environment)
{
    gb_strings_add(environment, "HOME=" GB_WORKSPACE_ROOT);
    gb_strings_adopt(environment, gb_format("PATH=%s", gb_variables_search_path(manifest)));
    gb_strings_add(environment, "TMPDIR=/tmp");
    for (size_t i = 0; i < GB_COUNT(defaults); i++)
        set_unless_given(environment, defaults[i]);
    if (proxy_port)
        name_the_proxy(environment, proxy_port);
    for (size_t i = 0; i < manifest->environment.count; i++)
        set_unless_given(environment, manifest->environment.items[i]);
}
