/* glovebox serve: keeps this host's daemons running, in the foreground. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/signals.h"
#include "cli/launcher.h"
#include "cli/verb.h"
#include "config/root_files.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define BACKOFF_FIRST_MS 100
#define BACKOFF_MAX_MS 30000
#define STEADY_MS 60000 /* a daemon that lived this long is restarted at once again */

typedef struct serve_options {
    const char *config, *role;
} serve_options;

typedef struct restart {
    bool pending;
    int64_t due, started, backoff_ms;
} restart;

static void schedule(restart *plan)
{
    plan->pending = true;
    plan->due = gb_now_ms() + plan->backoff_ms;
    plan->backoff_ms = GB_MIN(GB_MAX(2 * plan->backoff_ms, BACKOFF_FIRST_MS), BACKOFF_MAX_MS);
}

/* Notices that a daemon has died, and starts it again when that is due. */
static void tend(gb_launcher *launcher, gb_role role, restart *plan)
{
    const char *program = gb_role_program(role);
    gb_child *child = &launcher->children[role];
    int status;
    if (child->pid > 0 && gb_child_wait(child, gb_now_ms(), &status)) {
        if (gb_now_ms() - plan->started >= STEADY_MS)
            plan->backoff_ms = 0;
        GB_LOG(GB_ERROR, "daemon.exited", GB_TEXT("daemon", program), GB_NUMBER("status", status),
               GB_NUMBER("restart_in_ms", plan->backoff_ms));
        schedule(plan);
    }
    if (!plan->pending || gb_now_ms() < plan->due)
        return;
    gb_error err = {0};
    if (gb_launcher_start_one(launcher, role, &err)) {
        GB_LOG(GB_INFO, "daemon.restarted", GB_TEXT("daemon", program));
        plan->pending = false;
        plan->started = gb_now_ms();
    } else {
        GB_LOG(GB_ERROR, "daemon.restart_failed", GB_TEXT("daemon", program),
               GB_TEXT("message", err.message), GB_NUMBER("restart_in_ms", plan->backoff_ms));
        schedule(plan);
    }
}

static void await_event(const gb_launcher *launcher, const restart *plans, int stop, int hangup)
{
    struct pollfd watched[GB_ROLES + 2] = {
        [GB_ROLES] = {.fd = stop, .events = POLLIN},
        {.fd = hangup, .events = POLLIN},
    };
    int64_t deadline = GB_NEVER;
    for (gb_role role = 0; role < GB_ROLES; role++) {
        const gb_child *child = &launcher->children[role];
        watched[role] = (struct pollfd){.fd = child->pid > 0 ? child->fd : -1, .events = POLLIN};
        if (plans[role].pending)
            deadline = GB_MIN(deadline, plans[role].due);
    }
    poll(watched, GB_COUNT(watched), gb_poll_timeout(deadline));
}

/* A file that does not load is left for the daemons to report. */
static void reload(gb_launcher *launcher)
{
    GB_AUTO(gb_config) *config = NULL;
    gb_error err;
    if (launcher->children[GB_ROLE_WORKER].pid > 0 &&
        gb_config_load(launcher->config_file, NULL, &config, &err) &&
        !gb_root_files_send(config, &err))
        GB_LOG(GB_ERROR, "config.not_reloaded", GB_TEXT("message", err.message));
    gb_launcher_reload(launcher);
}

static bool supervise(gb_launcher *launcher, int stop, int hangup, gb_error *err)
{
    restart plans[GB_ROLES] = {0};
    GB_LOG(GB_INFO, "serve.started", GB_TEXT("version", GB_VERSION));
    do {
        await_event(launcher, plans, stop, hangup);
        for (gb_role role = 0; role < GB_ROLES; role++)
            tend(launcher, role, &plans[role]);
        if (gb_signals_next(hangup))
            reload(launcher);
    } while (!gb_signals_next(stop));

    if (!gb_launcher_stop(launcher, err))
        return false;
    for (gb_role role = 0; role < GB_ROLES; role++)
        if (plans[role].pending)
            return GB_FAIL(err, GB_INTERNAL, "%s had died, and was not running again yet",
                           gb_role_program(role));
    return true;
}

static bool choose_daemons(const char *role, const gb_config *config, bool *wanted, gb_error *err)
{
    bool executor = role && strcmp(role, "executor") == 0;
    bool local = gb_needs_local_executor(config), listens = config->cluster.listen != NULL;
    if (role && !executor && strcmp(role, "worker") != 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "--role takes executor or worker");
    if (executor && !listens)
        return GB_FAIL(err, GB_CONFIGURATION, "an executor on its own needs cluster.listen");
    if (listens && !local)
        return GB_FAIL(
            err, GB_CONFIGURATION,
            "cluster.listen is for an executor, and goes with neither the fake "
            "mechanism, cluster.executors nor cluster.nomad: give each role its own file");
    wanted[GB_ROLE_EXECUTOR] = role ? executor : local;
    wanted[GB_ROLE_DOOR] = wanted[GB_ROLE_EXECUTOR] && listens;
    wanted[GB_ROLE_WORKER] = !executor;
    wanted[GB_ROLE_INGRESS] = !executor && config->ingress.listen;
    return geteuid() == 0 || (role && !executor) ||
           GB_FAIL(err, GB_FORBIDDEN, "serve needs root to create sandboxes: use sudo");
}

static bool serve(gb_invocation *invocation, gb_error *err)
{
    const serve_options *options = invocation->options;
    GB_AUTO(gb_config) *config = NULL;
    bool wanted[GB_ROLES];
    if (!gb_config_load(options->config, NULL, &config, err) ||
        !choose_daemons(options->role, config, wanted, err))
        return false;

    GB_AUTO_CLOSE int stop = -1;
    GB_AUTO_CLOSE int hangup = -1;
    if (!gb_signals_take((const int[]){SIGTERM, SIGINT, 0}, &stop, err) ||
        !gb_signals_take((const int[]){SIGHUP, 0}, &hangup, err))
        return false;
    gb_launcher launcher = {options->config, .log = STDERR_FILENO, .impatience = stop};
    return gb_launcher_start_these(&launcher, wanted, err) &&
           supervise(&launcher, stop, hangup, err);
}

static const gb_option options[] = {
    {"config", GB_OPTION_TEXT, offsetof(serve_options, config), "FILE",
     .help = "the configuration (default: " GB_DEFAULT_CONFIG ", if it exists)"},
    {"role", GB_OPTION_TEXT, offsetof(serve_options, role), "ROLE",
     .help = "run only this part of a cluster: executor or worker"},
};

static const gb_action action = {
    .summary = "Run the worker and the executor in the foreground",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(serve_options),
    .run = serve,
};

const gb_verb gb_verb_serve = {&action, 1};
