/* The scripts that the fake was given and the commands that it recorded. Both last as long as the
 * port and never change, so they can be read without its mutex. */
#include "base/error.h"
#include "base/lock.h"
#include "ports/fake/state.h"

#include <string.h>

#define RECORDED_MAX (64 << 20)

static size_t count_of(const gb_buffer *pointers)
{
    return pointers->length / sizeof(void *);
}

static void *item_of(const gb_buffer *pointers, size_t index)
{
    return ((void **)pointers->data)[index];
}

static void push(gb_buffer *pointers, const void *pointer)
{
    gb_buffer_append(pointers, &pointer, sizeof pointer);
}

/* A copy that the port owns, or NULL for NULL. */
static void *keep(gb_fake *fake, const void *data, size_t size)
{
    if (!data)
        return NULL;
    void *copy = gb_copy_bytes(data, size);
    push(&fake->blocks, copy);
    return copy;
}

/* Adds the bytes that it takes to `bytes`. */
static const char *const *keep_vector(gb_fake *fake, const char *const *vector, size_t *bytes)
{
    size_t count = 0;
    while (vector[count])
        count++;
    const char **copy = keep(fake, vector, (count + 1) * sizeof *vector);
    for (size_t i = 0; i < count; i++) {
        copy[i] = keep(fake, vector[i], strlen(vector[i]));
        *bytes += strlen(vector[i]) + 4 * sizeof *vector;
    }
    return copy;
}

static bool check_script(const gb_execution *port, const gb_fake_script *script, gb_error *err)
{
    if (port->methods->execute != gb_fake_execute)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "only a port from gb_fake_open takes scripts");
    if (!script->argv || !script->argv[0])
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "a script's argv must name a program");
    if (script->exit_code < 0 || script->exit_code > 255 ||
        (script->killed_by && !gb_kill_reason_name(script->killed_by)))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "a script must end in an exit code of 0 to 255, or in a kill reason");
    if ((script->file_count && !script->files) || (script->stdout_size && !script->stdout_data) ||
        (script->stderr_size && !script->stderr_data))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "a script has a size without its data");
    for (size_t i = 0; i < script->file_count; i++) {
        const char *path = script->files[i].path;
        if (!path)
            return GB_FAIL(err, GB_EXECUTION_REJECTED, "each file of a script needs a path");
        if (!gb_path_check(path, strlen(path), err))
            return false;
    }
    return true;
}

bool gb_fake_add_script(gb_execution *port, const gb_fake_script *script, gb_error *err)
{
    gb_fake_script own;
    if (!gb_read_sized(&own, sizeof own, script, err) || !check_script(port, &own, err))
        return false;
    gb_fake *fake = (gb_fake *)port;
    GB_LOCKED(&fake->mutex);
    gb_fake_file *files = keep(fake, own.files, own.file_count * sizeof *files);
    for (size_t i = 0; i < own.file_count; i++) {
        const char *path = gb_path_from_root(own.files[i].path);
        files[i].path = keep(fake, path, strlen(path));
        files[i].data = keep(fake, own.files[i].data, own.files[i].size);
    }
    own.files = files;
    own.argv = keep_vector(fake, own.argv, &(size_t){0});
    own.stdout_data = keep(fake, own.stdout_data, own.stdout_size);
    own.stderr_data = keep(fake, own.stderr_data, own.stderr_size);
    push(&fake->scripts, keep(fake, &own, sizeof own));
    return true;
}

const gb_fake_script *gb_fake_script_for(const gb_fake *fake, const char *const *argv)
{
    for (size_t i = count_of(&fake->scripts); i-- > 0;) {
        const gb_fake_script *script = item_of(&fake->scripts, i);
        size_t same = 0;
        while (argv[same] && script->argv[same] && strcmp(argv[same], script->argv[same]) == 0)
            same++;
        if (!argv[same] && !script->argv[same])
            return script;
    }
    return NULL;
}

void gb_fake_record(gb_fake *fake, const gb_fake_command *command)
{
    if (fake->recorded_bytes >= RECORDED_MAX)
        return;
    gb_fake_command own = *command;
    size_t directory_size = strlen(own.working_directory);
    fake->recorded_bytes += sizeof own + directory_size + own.stdin_size;
    own.argv = keep_vector(fake, own.argv, &fake->recorded_bytes);
    own.working_directory = keep(fake, own.working_directory, directory_size);
    own.stdin_data = keep(fake, own.stdin_data, own.stdin_size);
    push(&fake->commands, keep(fake, &own, sizeof own));
}

const gb_fake_command *gb_fake_command_at(gb_execution *port, size_t index)
{
    if (port->methods->execute != gb_fake_execute)
        return NULL;
    gb_fake *fake = (gb_fake *)port;
    GB_LOCKED(&fake->mutex);
    return index < count_of(&fake->commands) ? item_of(&fake->commands, index) : NULL;
}

void gb_fake_forget_all(gb_fake *fake)
{
    for (size_t i = 0; i < count_of(&fake->blocks); i++)
        free(item_of(&fake->blocks, i));
    gb_buffer_release(&fake->blocks);
    gb_buffer_release(&fake->scripts);
    gb_buffer_release(&fake->commands);
}
