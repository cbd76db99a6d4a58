/* glovebox config check */
#include "config/config.h"
#include "cli/verb.h"
#include "config/environment.h"

#include <stdio.h>

static bool check(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO(gb_config) *config = NULL;
    gb_error problem = {0};
    if (!gb_config_load(invocation->operands[0], NULL, &config, err) ||
        !gb_passthrough_check(config->sandbox.environment_passthrough_file, &problem, err))
        return false;
    if (problem.status)
        fprintf(stderr, "glovebox: no variable will be passed: %s\n", problem.message);
    printf("%s is valid\n", config->file);
    return true;
}

static const gb_action actions[] = {
    {"check", "FILE", "Check a configuration file, as a server would at start-up",
     .operands_min = 1, .operands_max = 1, .run = check},
};

const gb_verb gb_verb_config = {actions, GB_COUNT(actions)};
