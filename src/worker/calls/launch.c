#include "worker/calls/launch.h"

#include "base/error.h"
#include "base/text.h"
#include "config/grants.h"

#include <glovebox/workspace.h>
#include <inttypes.h>
#include <string.h>

#define ONLY_USER "sandbox"

const gb_field gb_text_element = {.type = GB_STRING};

/* The program may be of any kind, so the advice names no interpreter. */
static bool refuse_relative(const char *program, gb_error *err)
{
    if (gb_starts_with(program, "~/"))
        program++;
    while (*program == '/' || gb_starts_with(program, "./"))
        program++;
    return GB_FAIL(err, GB_TOOL_VALIDATION,
                   "command[0] must be an absolute path or a bare name: send \"" GB_WORKSPACE_ROOT
                   "/%.200s\", with working_directory in between if the path starts from there",
                   program);
}

bool gb_check_command(const gb_config *config, const json_t *command, gb_error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < json_array_size(command); i++)
        total += json_string_length(json_array_get(command, i)) + 1;
    if (total > config->worker.command_bytes)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "command takes %zu bytes, and the limit is %" PRIu64
                       ": put long text in a file or in stdin",
                       total, config->worker.command_bytes);
    const char *program = json_string_value(json_array_get(command, 0));
    if (!*program)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "command[0] is empty: name a program");
    return program[0] == '/' || !strchr(program, '/') || refuse_relative(program, err);
}

bool gb_check_directory(const gb_config *config, const json_t *directory, gb_error *err)
{
    return *json_string_value(directory) == '/' || gb_tool_check_path(config, directory, err);
}

bool gb_choose_user(const gb_run *run, const char **user, gb_status status, gb_error *err)
{
    if (!*user || run->root)
        return true;
    return strcmp(GB_TAKE(*user), ONLY_USER) == 0 ||
           GB_FAIL(err, status,
                   "user must be \"" ONLY_USER "\", the one account of a run without root");
}

/* With root, the default is the image's WORKDIR, so the workspace itself has to be spelt out. */
static bool read_directory(const gb_run *run, const json_t *arguments, char **directory,
                           gb_error *err)
{
    *directory = gb_tool_path(arguments, "working_directory");
    if (!run->root)
        return gb_path_check(*directory, strlen(*directory), err) ||
               GB_WRAP(err, "working_directory");
    if (json_object_get(arguments, "working_directory") &&
        (!**directory || strcmp(*directory, ".") == 0)) {
        free(*directory);
        *directory = gb_copy_string(GB_WORKSPACE_ROOT);
    }
    return true;
}

/* No message quotes a name, since one with "=" may hold a value. */
static bool check_variables(json_t *env, gb_status status, gb_error *err)
{
    size_t total = 0;
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at)) {
        const char *name = json_object_iter_key(at);
        if (!*name || strchr(name, '='))
            return GB_FAIL(err, status, "a name in env is empty or holds \"=\"");
        total += strlen(name) + json_string_length(json_object_iter_value(at)) + sizeof "=";
    }
    return total <= GB_ENVIRONMENT_BYTES_MAX ||
           GB_FAIL(err, status,
                   "env takes %zu bytes, and the limit is %d for a run's and a call's together: "
                   "put long text in a file",
                   total, GB_ENVIRONMENT_BYTES_MAX);
}

bool gb_check_env(const gb_config *config, const json_t *env, gb_error *err)
{
    (void)config;
    return check_variables((json_t *)env, GB_TOOL_VALIDATION, err);
}

bool gb_check_run_env(const gb_config *config, const json_t *env, gb_error *err)
{
    (void)config;
    return check_variables((json_t *)env, GB_BAD_REQUEST, err);
}

bool gb_launch_read(const gb_run_call *call, const json_t *arguments, gb_launch *launch,
                    gb_error *err)
{
    const json_t *command = json_object_get(arguments, "command");
    for (size_t i = 0; i < json_array_size(command); i++)
        gb_strings_add(&launch->argv, json_string_value(json_array_get(command, i)));
    launch->user = gb_member_text(arguments, "user");
    if (!gb_choose_user(&call->run, &launch->user, GB_TOOL_VALIDATION, err) ||
        !read_directory(&call->run, arguments, &launch->directory, err))
        return false;
    const gb_caller *caller = &call->caller;
    if (call->run.root && !launch->user)
        launch->user = caller->user;
    if (call->run.root && caller->directory && !json_object_get(arguments, "working_directory")) {
        free(launch->directory);
        launch->directory = gb_copy_string(caller->directory);
    }
    launch->timeout_seconds = gb_member_number(arguments, "timeout_seconds", 0);
    launch->grant = gb_grants_asked(arguments);

    json_auto_t *env = NULL;
    if (!gb_run_read_env(call->worker->db, &call->run, &env, err))
        return false;
    json_object_update(env, json_object_get(arguments, "env"));
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at))
        gb_strings_adopt(&launch->environment,
                         gb_format("%s=%s", json_object_iter_key(at),
                                   json_string_value(json_object_iter_value(at))));
    return check_variables(env, GB_TOOL_VALIDATION, err);
}

gb_command gb_launch_command(const gb_launch *launch)
{
    bool absolute = *launch->directory == '/';
    return GB_INIT(gb_command, .argv = gb_strings_vector(&launch->argv),
                   .environment = gb_strings_vector(&launch->environment),
                   .working_directory = absolute ? NULL : launch->directory,
                   .absolute_directory = absolute ? launch->directory : NULL, .user = launch->user,
                   .timeout_seconds = launch->timeout_seconds);
}

void gb_launch_release(gb_launch *launch)
{
    gb_strings_release(&launch->argv);
    gb_strings_release(&launch->environment);
    free(launch->directory);
}
