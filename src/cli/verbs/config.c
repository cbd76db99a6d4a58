/* glovebox config: checking a configuration, and helping the worker to reload it. */
#include "config/config.h"
#include "cli/host/named_files.h"
#include "cli/verb.h"
#include "config/print.h"
#include "config/root_files.h"

#include <stdio.h>

typedef struct check_options {
    bool print;
} check_options;

static bool check(gb_invocation *invocation, gb_error *err)
{
    const check_options *options = invocation->options;
    GB_AUTO(gb_config) *config = NULL;
    GB_AUTO_STRINGS unchecked = {0};
    if (!gb_config_load(invocation->operands[0], NULL, &config, err))
        return false;
    if (options->print) {
        GB_AUTO_BUFFER settings = {0};
        gb_config_print(config, &settings);
        fputs(settings.data, stdout);
    }
    const char *warning = gb_service_warning(&config->service);
    if (warning)
        fprintf(stderr, "glovebox: warning: %s\n", warning);
    if (gb_uplink_warning(&config->uplink))
        fprintf(stderr, "glovebox: warning: %s\n", gb_uplink_warning(&config->uplink));
    if (!gb_check_named_files(config, &unchecked, err))
        return false;
    for (size_t i = 0; i < unchecked.count; i++)
        fprintf(stderr, "glovebox: warning: only root can check %s\n", unchecked.items[i]);
    if (!options->print)
        printf("%s is valid\n", config->file ? config->file : "the default configuration");
    return true;
}

static bool send_files(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO(gb_config) *config = NULL;
    return gb_config_load(invocation->operands[0], NULL, &config, err) &&
           gb_root_files_send(config, err);
}

static const gb_option options[] = {
    {"print", GB_OPTION_FLAG, offsetof(check_options, print),
     .help = "show the value in effect of every key"},
};

static const gb_action actions[] = {
    {"check", "[FILE]", "Check a configuration and the files that it names", options,
     GB_COUNT(options), sizeof(check_options), .operands_max = 1, .run = check},
    {"send-files", "[FILE]", "Give the worker its root-only secrets again, ahead of a SIGHUP",
     .operands_max = 1, .run = send_files},
};

const gb_verb gb_verb_config = {actions, GB_COUNT(actions)};
