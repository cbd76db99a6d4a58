#include "cli/run/settings.h"

#include "base/error.h"
#include "base/text.h"
#include "cli/numbers.h"
#include "config/config.h"

#include <glovebox/workspace.h>
#include <string.h>
#include <unistd.h>

static json_t *object_in(json_t *parent, const char *name)
{
    if (!json_object_get(parent, name))
        json_object_set_new(parent, name, json_object());
    return json_object_get(parent, name);
}

void gb_set_run_limit(json_t *settings, const char *name, uint64_t value)
{
    json_object_set_new(object_in(settings, "limits"), name,
                        json_integer((json_int_t)GB_MIN(value, (uint64_t)INT64_MAX)));
}

bool gb_read_run_options(const char *image, const char *memory, bool root, json_t **settings,
                         gb_error *err)
{
    *settings = json_pack("{s:s, s:o*}", "on_workspace_loss", "fail", "image",
                          image ? gb_json_name(image) : NULL);
    if (root)
        json_object_set_new(*settings, "root", json_true());
    uint64_t bytes;
    if (!memory)
        return true;
    if (!gb_parse_size(memory, &bytes, err))
        return GB_WRAP(err, "--memory");
    gb_set_run_limit(*settings, "memory_bytes", bytes);
    return true;
}

void gb_set_run_origin(json_t *settings, const char *snapshot, const char *keep)
{
    if (snapshot)
        json_object_set_new(settings, "snapshot", gb_json_name(snapshot));
    if (keep)
        json_object_set_new(settings, "keep", gb_json_name(keep));
    /* A sandbox that comes back with its files is no silent loss. */
    if (keep && strcmp(keep, "nothing") != 0)
        json_object_del(settings, "on_workspace_loss");
}

bool gb_read_variables(const gb_strings *given, json_t *fields, gb_error *err)
{
    for (size_t i = 0; i < given->count; i++) {
        const char *equals = strchrnul(given->items[i], '=');
        GB_AUTO_FREE char *name =
            gb_copy_bytes(given->items[i], (size_t)(equals - given->items[i]));
        const char *value = *equals ? equals + 1 : getenv(name);
        if (!*name)
            return GB_FAIL(err, GB_BAD_REQUEST, "--env takes NAME=VALUE or NAME");
        if (value && json_object_set_new(object_in(fields, "env"), name, json_string(value)))
            return GB_FAIL(err, GB_BAD_REQUEST, "--env %s is not UTF-8", name);
    }
    return true;
}

/* People write /workspace/a, ./a and a/, where the API takes a. Any other absolute path is left for
 * the server to judge. For free(). */
static char *workspace_path(const char *given)
{
    if (gb_starts_with(given, GB_WORKSPACE_ROOT "/") || strcmp(given, GB_WORKSPACE_ROOT) == 0)
        given += strlen(GB_WORKSPACE_ROOT);
    else if (*given == '/')
        return gb_copy_string(given);
    GB_AUTO_FREE char *names = gb_copy_string(given);
    gb_buffer path = {0};
    for (char *rest = names, *name; (name = strsep(&rest, "/"));)
        if (*name && strcmp(name, ".") != 0)
            gb_buffer_printf(&path, "%s%s", path.length ? "/" : "", name);
    return gb_buffer_take(&path);
}

/* The API takes only an absolute path or a bare name, and people write ./script. */
static char *program_path(const char *given, const char *directory)
{
    if (given[0] == '/' || !strchr(given, '/'))
        return gb_copy_string(given);
    return gb_format("%s%s%s%s", *directory == '/' ? "" : GB_WORKSPACE_ROOT "/", directory,
                     *directory ? "/" : "", given + (gb_starts_with(given, "./") ? 2 : 0));
}

bool gb_program_needs_workdir(const gb_command_options *options, const char *program)
{
    return !options->workdir && program[0] != '/' && strchr(program, '/');
}

void gb_take_program_from_workdir(const char *program, gb_call_settings *call)
{
    GB_AUTO_FREE char *path = program_path(program, "/proc/self/cwd");
    json_array_set_new(json_object_get(call->arguments, "command"), 0, json_string(path));
}

void gb_read_credentials(const gb_strings *names, json_t *fields)
{
    if (!names->count)
        return;
    json_t *listed = json_array();
    for (size_t i = 0; i < names->count; i++)
        json_array_append_new(listed, gb_json_name(names->items[i]));
    json_object_set_new(fields, "credentials", listed);
    json_object_set_new(fields, "network", json_true());
}

bool gb_read_command(const gb_command_options *options, char *const *words, gb_call_settings *call,
                     gb_error *err)
{
    json_t *command = json_array();
    *call = (gb_call_settings){json_pack("{s:o}", "command", command),
                               .with_stdin = options->interactive, .with_terminal = options->tty};
    GB_AUTO_FREE char *directory = workspace_path(options->workdir ? options->workdir : "");
    GB_AUTO_FREE char *program = program_path(words[0], directory);
    for (size_t i = 0; words[i]; i++)
        if (json_array_append_new(command, json_string(i ? words[i] : program)))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "word %zu of the command is not UTF-8: pass such bytes with -i or --in",
                           i + 1);
    if (options->workdir)
        json_object_set_new(call->arguments, "working_directory",
                            gb_json_name(*directory ? directory : "."));
    if (options->user)
        json_object_set_new(call->arguments, "user", gb_json_name(options->user));
    if (options->network)
        json_object_set_new(call->arguments, "network", json_true());
    if (options->install_packages)
        json_object_set_new(call->arguments, "install_packages", json_true());
    gb_read_credentials(&options->credentials, call->arguments);
    if (options->interactive && options->tty && !isatty(STDIN_FILENO))
        return GB_FAIL(err, GB_BAD_REQUEST, "stdin is not a terminal: drop -t to pipe input in");
    if (options->timeout) {
        if (!gb_read_seconds("--timeout", options->timeout, &call->timeout_seconds, err))
            return false;
        json_object_set_new(call->arguments, "timeout_seconds",
                            json_integer((json_int_t)call->timeout_seconds));
    }
    return gb_read_variables(&options->env, call->arguments, err);
}
