/* glovebox console: opens the server's console in this machine's browser. */
#include "base/error.h"
#include "base/fd.h"
#include "base/signals.h"
#include "cli/client.h"
#include "cli/console_relay.h"
#include "cli/numbers.h"
#include "cli/verb.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PAGE_SUFFIX ".html"

typedef struct console_options {
    const char *port;
    bool no_open;
} console_options;

/* Any user can read a program's arguments, so the browser gets the secret by way of a private page
 * that leads on. `page` is a template for its name. The address is printed in any case. */
static bool open_browser(const char *url, char *page)
{
    GB_AUTO_CLOSE int file = mkostemps(page, strlen(PAGE_SUFFIX), O_CLOEXEC);
    if (file < 0)
        return false;
    dprintf(file, "<!doctype html><meta http-equiv=\"refresh\" content=\"0; url=%s\">\n", url);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t settings;
    posix_spawnattr_init(&settings);
    posix_spawnattr_setsigmask(&settings, &none);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
    unsetenv("GLOVEBOX_TOKEN");
    char program[] = "xdg-open";
    posix_spawnp(NULL, program, NULL, &settings, (char *[]){program, page, NULL}, environ);
    posix_spawnattr_destroy(&settings);
    return true;
}

static bool check_access(gb_client *client, gb_error *err)
{
    json_auto_t *tenant = NULL;
    if (gb_client_get(client, "/v1/tenant", &tenant, err))
        return true;
    return err->status == GB_UNAUTHENTICATED &&
           GB_FAIL(err, GB_UNAUTHENTICATED,
                   "the server wants a valid token in GLOVEBOX_TOKEN: an operator makes one with "
                   "\"sudo glovebox token create --tenant ops --scope operator --scope approve\"");
}

static bool console(gb_invocation *invocation, gb_error *err)
{
    const console_options *options = invocation->options;
    uint64_t port = 0;
    if (!gb_read_count("--port", options->port, 0, UINT16_MAX, &port, err))
        return false;
    /* A browser cannot start in what is left of root's session. */
    bool opens =
        !options->no_open && geteuid() != 0 && (getenv("DISPLAY") || getenv("WAYLAND_DISPLAY"));
    GB_AUTO(gb_client) *client = NULL;
    GB_AUTO_CLOSE int signals = -1;
    GB_AUTO(gb_console_relay) *relay = NULL;
    if (!gb_client_open_default(&client, err) || !check_access(client, err) ||
        !gb_signals_take((const int[]){SIGINT, SIGTERM, SIGHUP, 0}, &signals, err) ||
        !gb_console_relay_start(gb_client_endpoint(client), (uint16_t)port, &relay, err))
        return false;
    GB_AUTO_FREE char *url = gb_console_relay_url(relay);
    puts(url);
    fflush(stdout);
    fputs("glovebox: open this address, which works until you press Ctrl-C\n", stderr);
    char page[] = P_tmpdir "/glovebox-console-XXXXXX" PAGE_SUFFIX;
    bool has_page = opens && open_browser(url, page);
    while (!gb_signals_next(signals))
        poll(&(struct pollfd){signals, POLLIN, 0}, 1, -1);
    if (has_page)
        unlink(page);
    return true;
}

static const gb_option options[] = {
    {"port", GB_OPTION_TEXT, offsetof(console_options, port), "PORT",
     .help = "listen on this port of 127.0.0.1, and not on any free one"},
    {"no-open", GB_OPTION_FLAG, offsetof(console_options, no_open),
     .help = "only print the address"},
};

static const gb_action action = {
    .summary = "Open the web console in a browser on this machine",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(console_options),
    .run = console,
};

const gb_verb gb_verb_console = {&action, 1};
