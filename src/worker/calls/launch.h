/* The arguments that say what to start in a sandbox, for each tool that starts something. */
#ifndef GB_WORKER_CALLS_LAUNCH_H
#define GB_WORKER_CALLS_LAUNCH_H

#include "worker/calls/tool.h"
#include "worker/egress/consent.h"
#include "worker/egress/lending.h"

extern const gb_field gb_text_element;

bool gb_check_command(const gb_config *config, const json_t *command, gb_error *err);
bool gb_check_directory(const gb_config *config, const json_t *directory, gb_error *err);

/* Any account with root, and otherwise just the one. Leaves NULL for the usual one. */
bool gb_choose_user(const gb_run *run, const char **user, gb_status status, gb_error *err);

/* For a tool's `env`, and for a run's, which differ in the class of their failures. */
bool gb_check_env(const gb_config *config, const json_t *env, gb_error *err);
bool gb_check_run_env(const gb_config *config, const json_t *env, gb_error *err);

// clang-format off
#define GB_COMMAND_FIELDS                                                                          \
    {"command", GB_ARRAY,                                                                          \
     .about = "The program and its arguments. No shell reads them unless you name one, as in "     \
              "[\"bash\", \"-c\", \"ls | wc -l\"].",                                               \
     .example = "[\"python\", \"script.py\"] or [\"bash\", \"-c\", \"ls | wc -l\"]", .minimum = 1, \
     .element = &gb_text_element, .audited = true, .check = gb_check_command},                     \
    {"working_directory", GB_STRING,                                                               \
     .about = "Relative to /workspace, which is the default. With root it may be absolute.",       \
     .optional = true, .audited = true, .check = gb_check_directory}

#define GB_ENV_FIELD                                                                               \
    {"env", GB_OBJECT, .about = "Environment variables to add.", .example = "{\"CI\": \"1\"}",     \
     .optional = true, .element = &gb_text_element, .check = gb_check_env}

#define GB_ENV_AND_USER_FIELDS                                                                     \
    GB_ENV_FIELD,                                                                                  \
    {"user", GB_STRING, .about = "The account to run as, in a run with root.", .optional = true,   \
     .minimum = 1, .maximum = GB_USER_BYTES_MAX, .audited = true}

#define GB_EGRESS_FIELDS                                                                           \
    {"network", GB_BOOLEAN,                                                                        \
     .about = "Lets this call reach the hosts that the operator lists, through a proxy.",          \
     .optional = true, .audited = true},                                                           \
    {"install_packages", GB_BOOLEAN,                                                               \
     .about = "The same, for the package registries that the operator lists.",                     \
     .optional = true, .audited = true},                                                           \
    GB_CREDENTIALS_FIELD, GB_APPROVAL_ID_FIELD
// clang-format on

/* Start it as all zero. */
typedef struct gb_launch {
    gb_strings argv;
    gb_strings environment;   /* the run's variables, and the call's over them */
    char *directory;          /* absolute only with root */
    const char *user;         /* in the arguments; NULL for the usual one */
    uint64_t timeout_seconds; /* 0 if none was asked for */
    unsigned grant;           /* the gb_grant bits that were asked for */
} gb_launch;

#define GB_AUTO_LAUNCH GB_CLEANUP(gb_launch_release) gb_launch

/* Reads timeout_seconds and whichever of the fields above the validated arguments have. */
bool gb_launch_read(const gb_run_call *call, const json_t *arguments, gb_launch *launch,
                    gb_error *err);

/* It borrows from the launch, and has no input and no limit on output yet. */
gb_command gb_launch_command(const gb_launch *launch);
void gb_launch_release(gb_launch *launch);

#endif
