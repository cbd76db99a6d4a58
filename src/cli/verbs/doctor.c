/* glovebox doctor */
#include "base/error.h"
#include "cli/host/checks.h"
#include "cli/verb.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct doctor_options {
    const char *config;
} doctor_options;

static void print_line(const char *verdict, const char *name, const char *detail)
{
    if (detail)
        printf("%-5s %-16s %s\n", verdict, name, detail);
    else
        printf("%-5s %s\n", verdict, name);
    fflush(stdout);
}

static void print_lines(const char *verdict, const char *name, char *text)
{
    print_line(verdict, name, strsep(&text, "\n"));
    while (text)
        print_line("", "", strsep(&text, "\n"));
}

/* False for a lack that stops sandboxes. */
static bool examine(const gb_host_check *check, const gb_config *config, size_t failures)
{
    if (check->needs_root && geteuid() != 0) {
        print_line("skip", check->name, "only root can tell");
        return true;
    }
    if (check->needs_config && !config) {
        print_line("skip", check->name, "depends on the configuration");
        return true;
    }
    if (check->needs_the_rest && failures > 0) {
        print_line("skip", check->name, "depends on what failed above");
        return true;
    }
    gb_host_report report = {.config = config};
    gb_error lack;
    bool passed = check->run(&report, &lack);
    if (passed)
        print_line("ok", check->name, report.found.data);
    else
        print_lines(check->is_advice ? "warn" : "FAIL", check->name, lack.message);
    if (!passed && check->remedy)
        print_line("", "", check->remedy);
    gb_buffer_release(&report.found);
    return passed || check->is_advice;
}

static bool doctor(gb_invocation *invocation, gb_error *err)
{
    static const gb_host_check *const tables[] = {gb_kernel_checks, gb_installation_checks};
    const doctor_options *options = invocation->options;
    GB_AUTO(gb_config) *config = NULL;
    if (gb_config_load(options->config, NULL, &config, err))
        print_line("ok", "configuration", config->file ? config->file : "the defaults");
    else
        print_line("FAIL", "configuration", err->message);

    size_t failures = config ? 0 : 1;
    for (size_t i = 0; i < GB_COUNT(tables); i++)
        for (const gb_host_check *check = tables[i]; check->name; check++)
            failures += !examine(check, config, failures);
    if (failures > 0)
        return GB_FAIL(err, GB_CONFIGURATION, "this host is not ready: %zu check%s failed",
                       failures, failures == 1 ? "" : "s");
    puts("This host is ready.");
    return true;
}

static const gb_option options[] = {
    {"config", GB_OPTION_TEXT, offsetof(doctor_options, config), "FILE",
     .help = "the configuration to check the host for"},
};

static const gb_action actions[] = {
    {NULL, NULL, "Check this host, and name the remedy for each lack", options, GB_COUNT(options),
     sizeof(doctor_options), .run = doctor},
};

const gb_verb gb_verb_doctor = {actions, GB_COUNT(actions)};
