/* glovebox top: what each run's sandbox is using, the busiest first. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/signals.h"
#include "cli/listing.h"
#include "cli/usage.h"
#include "cli/verb.h"

#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define REFRESH_MS 2000
#define ROWS_MAX 1000
#define OTHER_LINES 4
#define USUAL_HEIGHT 24
#define ENTER_SCREEN "\033[?1049h\033[?7l" /* another screen, on which long lines do not wrap */
#define LEAVE_SCREEN "\033[?7h\033[?1049l"
#define CLEAR_SCREEN "\033[H\033[J"

typedef struct top_options {
    const char *tenant;
    bool once, json;
} top_options;

static char *as_run(json_t *run)
{
    return gb_show_short_id(json_object_get(run, "run_id"));
}

static char *as_tenant(json_t *run)
{
    return gb_show_text(json_object_get(run, "tenant_id"));
}

static char *as_call(json_t *running)
{
    return gb_copy_string(json_is_true(running) ? "running" : "ended");
}

static void print_usage(const json_t *reply)
{
    static const gb_column columns[] = {
        {"RUN", "run", as_run},
        {"TENANT", "run", as_tenant},
        {"CPU", "cpu_millicores", gb_show_cpu},
        {"MEMORY", "memory_bytes", gb_show_bytes},
        {"DISK", "disk_bytes", gb_show_bytes},
        {"SENT", "bytes_sent", gb_show_bytes},
        {"RECEIVED", "bytes_received", gb_show_bytes},
        {"CALL", "running", as_call},
        {"COMMAND", "command", gb_show_line},
    };
    GB_AUTO_FREE char *count = gb_show_text(json_object_get(reply, "sandboxes"));
    GB_AUTO_FREE char *cpu = gb_show_cpu(json_object_get(reply, "cpu_millicores"));
    GB_AUTO_FREE char *memory = gb_show_bytes(json_object_get(reply, "memory_bytes"));
    if (json_is_true(json_object_get(reply, "measured")))
        printf("Sandboxes: %s   CPU: %s   Memory: %s\n\n", count, cpu, memory);
    else
        puts("No executor answers, so nothing is measured: see the server's log.\n");
    gb_print_table(columns, GB_COUNT(columns), json_object_get(reply, "usage"));
}

static size_t rows_that_fit(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    int rows = (size.ws_row ? size.ws_row : USUAL_HEIGHT) - OTHER_LINES;
    return (size_t)GB_MIN(GB_MAX(rows, 1), ROWS_MAX);
}

static bool stop(void *stopped, gb_error *err)
{
    *(bool *)stopped = true;
    return GB_FAIL(err, GB_INTERNAL, "interrupted");
}

static bool refresh(gb_client *client, const char *tenant, gb_error *err)
{
    json_auto_t *reply = NULL;
    if (!gb_fetch_usage(client, tenant, rows_that_fit(), &reply, err))
        return false;
    fputs(CLEAR_SCREEN, stdout);
    print_usage(reply);
    fflush(stdout);
    return gb_client_wait(client, -1, 0, gb_now_ms() + REFRESH_MS, err);
}

static bool watch(gb_client *client, const char *tenant, gb_error *err)
{
    GB_AUTO_CLOSE int signals = -1;
    bool stopped = false;
    if (!gb_signals_take((const int[]){SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, 0}, &signals,
                         err))
        return false;
    gb_client_set_watch(client, &(gb_client_watch){signals, stop, &stopped});
    fputs(ENTER_SCREEN, stdout);
    while (refresh(client, tenant, err))
        continue;
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    gb_client_set_watch(client, NULL);
    return stopped;
}

static bool top(gb_invocation *invocation, gb_error *err)
{
    const top_options *options = invocation->options;
    GB_AUTO(gb_client) *client = NULL;
    json_auto_t *reply = NULL;
    if (!gb_client_open_default(&client, err))
        return false;
    if (!options->once && !options->json && isatty(STDOUT_FILENO))
        return watch(client, options->tenant, err);
    if (!gb_fetch_usage(client, options->tenant, ROWS_MAX, &reply, err))
        return false;
    if (options->json)
        gb_print_json(reply);
    else
        print_usage(reply);
    return true;
}

static const gb_option options[] = {
    {"tenant", GB_OPTION_TEXT, offsetof(top_options, tenant), "TENANT",
     .help = "only this tenant's"},
    {"once", GB_OPTION_FLAG, offsetof(top_options, once), .help = "print one table, and exit"},
    {"json", GB_OPTION_FLAG, offsetof(top_options, json), .help = "print every field, and exit"},
};

static const gb_action action = {
    .summary = "Watch each run's command, CPU, memory, disk and traffic",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(top_options),
    .run = top,
};

const gb_verb gb_verb_top = {&action, 1};
