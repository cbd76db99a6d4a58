/* The options that `run`, `start` and `exec` share, turned into the API's fields. */
#ifndef GB_CLI_RUN_SETTINGS_H
#define GB_CLI_RUN_SETTINGS_H

#include "base/strings.h"
#include "cli/run/call.h"

typedef struct gb_command_options {
    bool interactive, tty, network, install_packages;
    gb_strings env, credentials;
    const char *user, *workdir, *timeout;
} gb_command_options;

/* Rows for the table of a verb whose options have the above as `command`. */
// clang-format off
#define GB_COMMAND_OPTIONS(type)                                                                   \
    {"interactive", GB_OPTION_FLAG, offsetof(type, command.interactive), .letter = 'i',            \
     .help = "pass stdin on to the command"},                                                      \
    {"tty", GB_OPTION_FLAG, offsetof(type, command.tty), .letter = 't',                            \
     .help = "give the command a terminal"},                                                       \
    {"env", GB_OPTION_STRINGS, offsetof(type, command.env), "NAME[=VALUE]", .letter = 'e',         \
     .help = "set a variable, or pass on one of yours"},                                           \
    {"user", GB_OPTION_TEXT, offsetof(type, command.user), "NAME", .letter = 'u',                  \
     .help = "run as this account, in a run with root"},                                           \
    {"credential", GB_OPTION_STRINGS, offsetof(type, command.credentials), "NAME",                 \
     .help = "reach the network, with this key added outside"},                                    \
    {"network", GB_OPTION_FLAG, offsetof(type, command.network),                                   \
     .help = "reach the hosts that the server lists"},                                             \
    {"install-packages", GB_OPTION_FLAG, offsetof(type, command.install_packages),                 \
     .help = "reach the listed package hosts and mirrors"},                                        \
    {"workdir", GB_OPTION_TEXT, offsetof(type, command.workdir), "WHERE", .letter = 'w',           \
     .help = "start in this directory of /workspace, or with root in any"}
// clang-format on

/* `words` end in NULL. Free the call's arguments after a failure too. */
bool gb_read_command(const gb_command_options *options, char *const *words, gb_call_settings *call,
                     gb_error *err);

/* Whether the program is a path such as ./script, and no -w says from where. It is then taken from
 * the workspace. In a run with root, the second function takes it from the image's WORKDIR. */
bool gb_program_needs_workdir(const gb_command_options *options, const char *program);
void gb_take_program_from_workdir(const char *program, gb_call_settings *call);

/* The body of a request for a run. Both options may be NULL. Free it after a failure too. */
bool gb_read_run_options(const char *image, const char *memory, bool root, json_t **settings,
                         gb_error *err);

/* Adds --snapshot and --keep to that body. Either may be NULL. */
void gb_set_run_origin(json_t *settings, const char *snapshot, const char *keep);
void gb_set_run_limit(json_t *settings, const char *name, uint64_t value);

/* Puts each NAME=VALUE into `env` of `fields`. A NAME alone takes our own value, if there is one.
 */
bool gb_read_variables(const gb_strings *given, json_t *fields, gb_error *err);

/* Puts the names, if there are any, into `credentials` of `fields`, and asks for the network. */
void gb_read_credentials(const gb_strings *names, json_t *fields);

#endif
