/* glovebox mcp: the tools for an MCP client, over stdin and stdout. */
#include "base/error.h"
#include "base/fd.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/mcp/lines.h"
#include "cli/private_server.h"
#include "cli/verb.h"
#include "images/catalog.h"
#include "ports/values.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

typedef struct mcp_options {
    const char *in, *out, *config;
    gb_mcp_choices choices;
} mcp_options;

static bool open_in(const char *given, gb_shared_folder **folder, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_expand_home(given);
    return gb_shared_folder_open(path, folder, err);
}

static bool open_out(const char *given, gb_out_folder **folder, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_expand_home(given);
    return gb_out_folder_open(path, folder, err);
}

static bool reach(const mcp_options *options, int signals, gb_client **client,
                  gb_private_server **server, gb_error *err)
{
    if (options->choices.session &&
        (options->config || !(gb_client_has_url() || gb_default_server_exists())))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "--session needs a running server, since a private one keeps nothing: start "
                       "one with \"sudo glovebox setup --user $USER\"");
    if (gb_reach_server(options->config, &(gb_strings){0}, signals, client, server, err))
        return true;
    if (err->status != GB_FORBIDDEN || options->config)
        return false;
    return GB_FAIL(err, GB_FORBIDDEN,
                   "no server is running: start one with \"sudo glovebox setup --user $USER\", or "
                   "set GLOVEBOX_URL");
}

static bool serve(gb_mcp_front *front, int signals, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_mcp_target(front->choices);
    front->target = target;
    if (!gb_own_run_open(front->server, front->choices, &front->run, err))
        return false;
    if (isatty(STDIN_FILENO))
        fputs("glovebox: this is for an MCP client to start, and now waits for one\n", stderr);
    bool served = gb_mcp_serve_lines(front, signals, err);
    gb_error trouble;
    if (!gb_own_run_close(front->run, &trouble))
        fprintf(stderr, "glovebox: %s\n", trouble.message);
    return served;
}

static bool run(gb_invocation *invocation, gb_error *err)
{
    const mcp_options *options = invocation->options;
    GB_AUTO(gb_shared_folder) *in = NULL;
    GB_AUTO(gb_out_folder) *out = NULL;
    GB_AUTO(gb_client) *client = NULL;
    GB_AUTO_CLOSE int signals = -1;
    gb_private_server *server = NULL;
    if ((options->choices.image && !gb_image_check_name(options->choices.image, err)) ||
        (options->choices.session && !gb_mcp_check_session_name(options->choices.session, err)) ||
        (options->in && !open_in(options->in, &in, err)) ||
        (options->out && !open_out(options->out, &out, err)) ||
        !gb_signals_take((const int[]){SIGINT, SIGTERM, SIGHUP, 0}, &signals, err) ||
        !reach(options, signals, &client, &server, err))
        return false;
    gb_mcp_front front = {client, &options->choices, .in = in, .out = out,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    bool served = serve(&front, signals, err);
    return gb_private_server_stop(server, served ? err : &(gb_error){0}) && served;
}

#define FIELD(name) offsetof(mcp_options, name)

static const gb_option options[] = {
    {"in", GB_OPTION_TEXT, FIELD(in), "DIR", .help = "add tools that list DIR and copy from it"},
    {"out", GB_OPTION_TEXT, FIELD(out), "DIR", .help = "save each export in DIR"},
    {"image", GB_OPTION_TEXT, FIELD(choices.image), "NAME",
     .help = "the image to run in, if not the server's usual one"},
    {"root", GB_OPTION_FLAG, FIELD(choices.root),
     .help = "give the run root, if the server's policy allows it"},
    {"session", GB_OPTION_TEXT, FIELD(choices.session), "NAME",
     .help = "keep the run's files under this name, for the next time"},
    {"brief", GB_OPTION_FLAG, FIELD(choices.brief),
     .help = "truncate long output, and leave empty fields out of results"},
    {"config", GB_OPTION_TEXT, FIELD(config), "FILE",
     .help = "start a private server with this configuration"},
};

static const gb_action action = {
    .summary = "Serve an MCP client over stdin and stdout",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(mcp_options),
    .run = run,
};

const gb_verb gb_verb_mcp = {&action, 1};
