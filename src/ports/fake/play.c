/* Playing one script as a command. */
#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "ports/fake/state.h"
#include "ports/rules.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define UNSCRIPTED                                                                                 \
    "glovebox: the fake sandbox executes nothing, and has no script for this command\n"
#define CHUNK_SIZE (16 * 1024)

typedef struct play {
    gb_fake *fake;
    gb_fake_sandbox *sandbox;
    gb_call *call;
    gb_result *result;
    const gb_fake_script *script;
    int64_t deadline;
    uint64_t output_left;
} play;

/* This and the next three return false once the command has been killed. */
static bool is_alive(play *p)
{
    gb_kill_reason *reason = &p->result->killed_by;
    int64_t now = gb_now_ms();
    if (*reason)
        return false;
    if (now >= p->sandbox->expiry)
        *reason = GB_KILL_EXPIRED;
    else if (gb_cancel_fired(p->call->options.cancel) || gb_cancel_fired(p->sandbox->ended))
        *reason = GB_KILL_CANCELLED;
    else if (now >= p->deadline)
        *reason = GB_KILL_TIMEOUT;
    return !*reason;
}

/* Waits for `fd`, which may be -1, to be readable, or for the time `until`. */
static bool wait_for(play *p, int fd, int64_t until)
{
    struct pollfd watched[] = {
        {fd, POLLIN, 0},
        {gb_cancel_fd(p->call->options.cancel), POLLIN, 0},
        {gb_cancel_fd(p->sandbox->ended), POLLIN, 0},
    };
    int64_t last = GB_MIN(until, GB_MIN(p->deadline, p->sandbox->expiry));
    while (is_alive(p) && !watched[0].revents && gb_now_ms() < until)
        poll(watched, GB_COUNT(watched), gb_poll_timeout(last));
    return !p->result->killed_by;
}

static bool emit(play *p, gb_stream stream, const char *data, size_t size)
{
    gb_result *result = p->result;
    for (size_t done = 0, part; done < size && is_alive(p); done += part) {
        part = GB_MIN(GB_MIN(size - done, CHUNK_SIZE), p->output_left);
        p->output_left -= part;
        if (part == 0) {
            (stream == GB_STDOUT ? &result->standard_output : &result->standard_error)->truncated =
                true;
            if (p->call->command.truncate_output)
                return true;
            result->killed_by = GB_KILL_OUTPUT_LIMIT;
        } else if (!gb_call_output(p->call, stream, data + done, part)) {
            result->killed_by = GB_KILL_CANCELLED;
        }
    }
    return !result->killed_by;
}

static bool echo_stdin(play *p)
{
    const gb_call *call = p->call;
    if (!call->options.stream_stdin)
        return !call->command.stdin_data ||
               emit(p, GB_STDOUT, call->command.stdin_data, call->command.stdin_size);
    char chunk[CHUNK_SIZE];
    while (wait_for(p, call->options.stdin_fd, GB_NEVER)) {
        ssize_t got = read(call->options.stdin_fd, chunk, sizeof chunk);
        if (got > 0)
            emit(p, GB_STDOUT, chunk, (size_t)got);
        else if (got == 0 || (errno != EAGAIN && errno != EINTR))
            return true;
    }
    return false;
}

/* Every regular file, as if it had just been created. */
static gb_file_change *snapshot(const gb_store *store, size_t *count)
{
    gb_file_change *files = gb_resize(NULL, store->count, sizeof *files);
    *count = 0;
    for (size_t i = 0; i < store->count; i++) {
        const gb_stored *item = store->items[i];
        if (item->kind != GB_ENTRY_FILE)
            continue;
        gb_file_change *file = &files[(*count)++];
        *file = (gb_file_change){gb_copy_string(item->path), GB_CREATED, item->info.size_bytes, ""};
        GB_SET_STRING(file->sha256, item->info.sha256);
    }
    return files;
}

/* Takes over the paths of both snapshots. */
static void compare(gb_file_change *old, size_t old_count, gb_file_change *new, size_t new_count,
                    gb_result *result)
{
    gb_file_change *changes = gb_resize(NULL, old_count + new_count, sizeof *changes);
    size_t count = 0;
    for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
        int order = i == old_count ? 1 : j == new_count ? -1 : strcmp(old[i].path, new[j].path);
        if (order < 0) {
            changes[count++] = (gb_file_change){.path = old[i++].path, .change = GB_DELETED};
        } else if (order > 0) {
            changes[count++] = new[j++];
        } else {
            new[j].change = GB_MODIFIED;
            if (strcmp(old[i].sha256, new[j].sha256) != 0)
                changes[count++] = new[j];
            else
                free(new[j].path);
            free(old[i++].path);
            j++;
        }
    }
    result->files_changed = changes;
    result->files_changed_count = count;
}

static bool change_files(play *p, gb_error *err)
{
    static const gb_write_options options = {.provenance = GB_PROVENANCE_SANDBOX_WRITTEN};
    gb_store *store = &p->sandbox->store;
    size_t old_count, new_count;
    GB_AUTO_FREE gb_file_change *old = snapshot(store, &old_count);
    bool done = true;
    for (size_t i = 0; done && i < p->script->file_count; i++) {
        const gb_fake_file *file = &p->script->files[i];
        gb_file_info info;
        done = file->data
                   ? gb_store_write(store, file->path, &options, file->data, file->size, &info, err)
                   : gb_store_remove(store, file->path, err);
    }
    GB_AUTO_FREE gb_file_change *new = snapshot(store, &new_count);
    compare(old, old_count, new, new_count, p->result);
    if (!done && err->status == GB_QUOTA_EXCEEDED)
        p->result->killed_by = GB_KILL_DISK;
    else if (!done)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the script cannot be played: %s", err->message);
    return true;
}

/* All of the command that needs the mutex. */
static bool start(play *p, const gb_handle *handle, gb_error *err)
{
    static const gb_fake_script unscripted = {
        .stderr_data = UNSCRIPTED, .stderr_size = sizeof UNSCRIPTED - 1, .exit_code = 127};
    const gb_command *command = &p->call->command;
    GB_LOCKED(&p->fake->mutex);
    const gb_stored *directory;
    if (!gb_fake_find(p->fake, handle, &p->sandbox, err))
        return false;
    if (!gb_store_find(&p->sandbox->store, command->working_directory, GB_ENTRY_DIRECTORY,
                       &directory, err))
        return gb_fail_working_directory(err);
    uint64_t timeout = p->sandbox->store.limits.wall_clock_seconds;
    if (command->timeout_seconds)
        timeout = GB_MIN(timeout, command->timeout_seconds);
    p->deadline = gb_now_ms() + (int64_t)timeout * 1000;
    const void *input = p->call->options.stream_stdin ? NULL : command->stdin_data;
    gb_fake_record(p->fake, &(gb_fake_command){*handle, command->argv, directory->path, timeout,
                                               input, input ? command->stdin_size : 0});
    const gb_fake_script *script = gb_fake_script_for(p->fake, command->argv);
    p->script = script ? script : &unscripted;
    return p->script->file_count == 0 || change_files(p, err);
}

static bool run(play *p, const gb_handle *handle, gb_error *err)
{
    int64_t started = gb_now_ms();
    if (!gb_call_take_turn(p->call, err) || !start(p, handle, err))
        return false;
    gb_call_started(p->call);
    const gb_fake_script *script = p->script;
    if (emit(p, GB_STDOUT, script->stdout_data, script->stdout_size) &&
        emit(p, GB_STDERR, script->stderr_data, script->stderr_size) &&
        (!script->echo_stdin || echo_stdin(p)) &&
        wait_for(p, -1, gb_now_ms() + (int64_t)GB_MIN(script->duration_ms, INT32_MAX))) {
        p->result->exit_code = script->exit_code;
        p->result->killed_by = script->killed_by;
    }
    p->result->duration_ms = (uint64_t)(gb_now_ms() - started);
    return true;
}

static bool run_in_turn(play *p, const gb_handle *handle, gb_error *err)
{
    int turn = p->sandbox->turn;
    while (wait_for(p, turn, GB_NEVER)) {
        if (eventfd_read(turn, &(eventfd_t){0}) == 0) {
            bool done = run(p, handle, err);
            eventfd_write(turn, 1);
            return done;
        }
    }
    /* It never started, so it is a result only if the caller was the one to end it. */
    GB_LOCKED(&p->fake->mutex);
    return gb_fake_find(p->fake, handle, &p->sandbox, err);
}

static bool join(play *p, const gb_handle *handle, gb_error *err)
{
    GB_LOCKED(&p->fake->mutex);
    if (!gb_fake_find(p->fake, handle, &p->sandbox, err))
        return false;
    p->sandbox->users++;
    return true;
}

bool gb_fake_execute(gb_execution *port, const gb_handle *handle, gb_call *call, gb_result *result,
                     gb_error *err)
{
    play p = {
        .fake = (gb_fake *)port,
        .call = call,
        .result = result,
        .deadline = GB_NEVER,
        .output_left = call->command.maximum_output_bytes,
    };
    if (call->cell)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the fake mechanism has no interpreters");
    if (!join(&p, handle, err))
        return false;
    bool done = run_in_turn(&p, handle, err);
    GB_LOCKED(&p.fake->mutex);
    gb_fake_leave(p.sandbox);
    return done;
}
