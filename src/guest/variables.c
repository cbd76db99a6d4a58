#include "guest/variables.h"

#include "base/text.h"
#include "guest/services.h"
#include "guest/startup_files.h"
#include "guest/trust.h"
#include "images/catalog.h"
#include "wire/channel.h"

#include <glovebox/workspace.h>

#include <string.h>
#include <strings.h>
#include <unistd.h>

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The names and addresses that a server inside may print. There is no [::1], because httpx fails
 * on a list with brackets. Clients that need them get there by guest/detours.h. */
#define OWN_HOSTS                                                                                  \
    "localhost,.localhost," GB_SANDBOX_HOSTNAME ",127.0.0.1,127.0.1.1,127.0.0.0/8,0.0.0.0,::1,::"
#define OWN_HOSTS_FOR_JAVA                                                                         \
    "localhost|*.localhost|" GB_SANDBOX_HOSTNAME "|127.*|0.0.0.0|[::1]|[::]|[0:0:0:0:0:0:0:*"

/* Where the home is the workspace, caches and installed packages go to /tmp, and so are nobody's
 * changed files. These override the image's. */
static const char *const defaults[] = {
    "XDG_CACHE_HOME=/tmp/.cache",
    "PYTHONUSERBASE=/tmp/.local",
    "npm_config_cache=/tmp/.cache/npm",
};

/* The image's own override these, since it may have filled the directories that it names. */
static const char *const fallbacks[] = {
    "XDG_CONFIG_HOME=/tmp/.config",
    "XDG_DATA_HOME=/tmp/.local/share",
    "XDG_STATE_HOME=/tmp/.local/state",
    /* LibreOffice passes over XDG_CONFIG_HOME while that does not exist. */
    "UserInstallation=file:///tmp/.config/libreoffice",
    "CARGO_HOME=/tmp/.cargo",
    "RUSTUP_HOME=/tmp/.rustup",
    "GOPATH=/tmp/.go",
    "GRADLE_USER_HOME=/tmp/.gradle",
    "MAVEN_OPTS=-Dmaven.repo.local=/tmp/.m2/repository",
    "IPYTHONDIR=/tmp/.ipython",
    "HISTFILE=/tmp/.shell_history",
    "LESSHISTFILE=/tmp/.less_history",
    "NODE_REPL_HISTORY=/tmp/.node_history",
    "PSQL_HISTORY=/tmp/.psql_history",
    "PYTHON_HISTORY=/tmp/.python_history",
    "REDISCLI_HISTFILE=/tmp/.redis_history",
    "SQLITE_HISTORY=/tmp/.sqlite_history",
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

static void set_value(gb_strings *environment, const char *name, const char *value)
{
    GB_AUTO_FREE char *entry = value ? gb_format("%s=%s", name, value) : NULL;
    if (entry)
        set_unless_given(environment, entry);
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

/* Java heeds only its own options. These come last, so they win over any that are given. */
static void name_the_proxy_to_java(gb_strings *environment, int port)
{
    char **given = find(environment, "JAVA_TOOL_OPTIONS=");
    GB_AUTO_FREE char *entry =
        gb_format("%s%s-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%d -Dhttps.proxyHost=127.0.0.1 "
                  "-Dhttps.proxyPort=%d -Dhttp.nonProxyHosts=" OWN_HOSTS_FOR_JAVA,
                  given ? *given : "JAVA_TOOL_OPTIONS=", given ? " " : "", port, port);
    gb_variables_set(environment, entry);
}

bool gb_variables_names_usual_proxy(const char *entry)
{
    GB_AUTO_FREE char *url = gb_format("_proxy=http://127.0.0.1:%d", GB_USUAL_PROXY_PORT);
    GB_AUTO_FREE char *option = gb_format("-Dhttp.proxyPort=%d ", GB_USUAL_PROXY_PORT);
    const char *found = strcasestr(entry, url);
    return (found && !found[strlen(url)] && strncasecmp(entry, "http", 4) == 0) ||
           (gb_starts_with(entry, "JAVA_TOOL_OPTIONS=") && strstr(entry, option));
}

static void name_the_proxy(gb_strings *environment, int port)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    forget_proxies(environment);
    for (size_t i = 0; i < GB_COUNT(names); i++)
        gb_strings_adopt(environment, gb_format("%s=http://127.0.0.1:%d", names[i], port));
    gb_strings_add(environment, "no_proxy=" OWN_HOSTS);
    gb_strings_add(environment, "NO_PROXY=" OWN_HOSTS);
    gb_variables_set(environment, "NODE_USE_ENV_PROXY=1");
    name_the_proxy_to_java(environment, port);
}

bool gb_variables_write_files(const gb_manifest *manifest)
{
    static bool written;
    written = written || gb_startup_files_write(gb_variables_search_path(manifest));
    return written;
}

static void name_startup_files(const gb_manifest *manifest, bool spares_home, bool has_proxy,
                               gb_strings *environment)
{
    if (!gb_variables_write_files(manifest))
        return;
    set_unless_given(environment, "BASH_ENV=" GB_STARTUP_BASH);
    if (spares_home) {
        set_unless_given(environment, "PYTHONSTARTUP=" GB_STARTUP_PYTHON);
        set_unless_given(environment, "npm_config_globalconfig=" GB_STARTUP_NPM);
    }
    /* Unlike GIT_SSH_COMMAND, this yields to a repository's core.sshCommand. */
    if (has_proxy && access(GB_STARTUP_SSH, X_OK) == 0)
        set_unless_given(environment, "GIT_SSH=" GB_STARTUP_SSH);
}

static void name_authorities(gb_strings *environment)
{
    char **place = find(environment, GB_AUTHORITIES_VARIABLE "=");
    if (!place)
        return;
    GB_AUTO_FREE char *entry = *place;
    *place = environment->items[--environment->count];
    environment->items[environment->count] = NULL;
    GB_AUTO_STRINGS settings = gb_trust_add(strchr(entry, '=') + 1, environment);
    for (size_t i = 0; i < settings.count; i++)
        gb_variables_set(environment, settings.items[i]);
}

const char *gb_variables_search_path(const gb_manifest *manifest)
{
    char **path = find(&manifest->environment, "PATH=");
    return path ? *path + strlen("PATH=") : USUAL_PATH;
}

void gb_variables_complete(const gb_manifest *manifest, const gb_account *account, int proxy_port,
                           gb_strings *environment)
{
    bool spares_home = strcmp(account->home, GB_WORKSPACE_ROOT) == 0;
    set_value(environment, "HOME", account->home);
    set_unless_given(environment, "LANG=C.UTF-8");
    GB_AUTO_FREE char *path =
        gb_format("PATH=%s:" GB_INSTALLED_PATH, gb_variables_search_path(manifest));
    set_unless_given(environment, path);
    set_unless_given(environment, "TMPDIR=/tmp");
    for (size_t i = 0; spares_home && i < GB_COUNT(defaults); i++)
        set_unless_given(environment, defaults[i]);
    for (size_t i = 0; i < manifest->environment.count; i++)
        set_unless_given(environment, manifest->environment.items[i]);
    set_value(environment, "USER", account->name);
    set_value(environment, "LOGNAME", account->name);
    /* On gVisor, libevent's poll spins once a descriptor has closed, and so would tmux. */
    set_unless_given(environment, "EVENT_NOPOLL=1");
    set_unless_given(environment, "TERM=xterm"); /* clear and tput fail on "dumb" */
    for (size_t i = 0; spares_home && i < GB_COUNT(fallbacks); i++)
        set_unless_given(environment, fallbacks[i]);
    static const char *shell; /* Each look costs a command time. */
    if (!shell)
        shell = access("/bin/bash", F_OK) == 0 ? "SHELL=/bin/bash" : "SHELL=/bin/sh";
    set_unless_given(environment, shell);
    name_startup_files(manifest, spares_home, proxy_port != 0, environment);
    if (proxy_port)
        name_the_proxy(environment, proxy_port);
    name_authorities(environment);
}
