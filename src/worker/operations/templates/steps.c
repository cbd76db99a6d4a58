#include "worker/operations/templates/steps.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "worker/calls/launch.h"
#include "worker/operations/fs.h"
#include "worker/operations/templates/uploads.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>

#define ROOM_WAIT_MS (10 * 60 * 1000)
#define READY_SECONDS 300
#define ARCHIVE "/tmp/.glovebox-copy.tar"
#define STAGE "/tmp/.glovebox-copy"

/* DIRECTORY COMMAND */
static const char run_script[] = "cd \"${1:-$HOME}\" && exec /bin/bash -l -c \"$2\"";

/* NAME. It needs no useradd, and leaves the id 1000 to the steps. */
static const char account_script[] =
    "case $1 in *:*) exit ;; *[!0-9]*) ;; *) exit ;; esac\n"
    "while IFS=: read -r name rest; do [ \"$name\" != \"$1\" ] || exit 0; done </etc/passwd\n"
    "id=1001\n"
    "while grep -q \"^[^:]*:[^:]*:$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done\n"
    "grep -q \"^$1:\" /etc/group || echo \"$1:x:$id:\" >>/etc/group\n"
    "group=$(grep \"^$1:\" /etc/group | cut -d: -f3)\n"
    "echo \"$1:x:$id:$group::/home/$1:/bin/bash\" >>/etc/passwd\n"
    "[ ! -f /etc/shadow ] || echo \"$1:!:::::::\" >>/etc/shadow\n"
    "mkdir -p \"/home/$1\" && chown \"$id:$group\" \"/home/$1\"\n"
    "[ \"$1\" = " GB_TEMPLATE_USER " ] || exit 0\n"
    "mkdir -p /etc/sudoers.d && umask 337\n"
    "echo \"$1 ALL=(ALL:ALL) NOPASSWD: ALL\" >\"/etc/sudoers.d/$1\"\n";

#define GIVE                                                                                       \
    "case $1 in *:*) owner=$1 ;; *) owner=$1:$(id -g \"$1\" 2>/dev/null || echo \"$1\") ;; esac\n"

/* OWNER PATH. The owner gets each directory that is new. */
static const char directory_script[] = GIVE "make() {\n"
                                            "    [ ! -d \"$1\" ] || return 0\n"
                                            "    make \"$(dirname \"$1\")\"\n"
                                            "    [ -d \"$1\" ] || mkdir \"$1\"\n"
                                            "    case $1 in */. | */..) return ;; esac\n"
                                            "    chown \"$owner\" \"$1\"\n"
                                            "}\n"
                                            "make \"$2\"\n";

/* OWNER SOURCE TARGET MODE. The archive holds only what SOURCE matched, under the context's names.
 * As with Docker, a directory's contents are merged into the target. */
static const char copy_script[] =
    GIVE "trap 'rm -rf " STAGE " " ARCHIVE "' EXIT\n"
         "merge() (\n"
         "    for entry in \"$1\"/* \"$1\"/.[!.]* \"$1\"/..?*; do\n"
         "        to=$2/${entry##*/}\n"
         "        if [ -d \"$entry\" ] && [ ! -L \"$entry\" ] && [ -d \"$to\" ]; then\n"
         "            merge \"$entry\" \"$to\"\n"
         "        elif [ -e \"$entry\" ] || [ -L \"$entry\" ]; then\n"
         "            rm -f \"$to\"\n"
         "            mv \"$entry\" \"$to\"\n"
         "        fi\n"
         "    done\n"
         ")\n"
         "mkdir " STAGE "\n"
         "tar -xof " ARCHIVE " -C " STAGE "\n"
         "from=" STAGE "/${2%/}\n"
         "until [ -e \"$from\" ] || [ -L \"$from\" ]; do\n"
         "    case $from in\n"
         "    *[*?[{]*) from=${from%/*} ;;\n"
         "    *) echo \"$2 is not among the uploaded files\" >&2 && exit 1 ;;\n"
         "    esac\n"
         "done\n"
         "chown -hR \"$owner\" \"$from\"\n"
         "[ -z \"$4\" ] || [ -L \"$from\" ] || chmod -R \"$4\" \"$from\"\n"
         "if [ -d \"$from\" ] && [ ! -L \"$from\" ]; then\n"
         "    [ -d \"$3\" ] || { mkdir -p \"$3\" && chown \"$owner\" \"$3\"; }\n"
         "    merge \"$from\" \"$3\"\n"
         "else\n"
         "    mkdir -p \"${3%/*}/\"\n"
         "    mv -f \"$from\" \"$3\"\n"
         "fi\n";

static const char *setting(const gb_build_sandbox *sandbox, const char *name)
{
    const char *text = gb_member_text(sandbox->settings, name);
    return text ? text : "";
}

/* False if the build is cancelled first. */
static bool wait_a_second(const gb_build_sandbox *sandbox)
{
    gb_wait_fd(gb_cancel_fd(sandbox->caller.cancel), POLLIN, gb_now_ms() + 1000);
    return !gb_cancel_fired(sandbox->caller.cancel) && !sandbox->worker->self.stopping;
}

/* A call that was unavailable has done nothing, so it can wait for room. */
static bool call(gb_build_sandbox *sandbox, const gb_caller *caller, const char *tool,
                 json_t *arguments, json_t **result, gb_error *err)
{
    int64_t deadline = gb_now_ms() + ROOM_WAIT_MS;
    for (bool told = false; !gb_tool_call(sandbox->worker, caller, tool, arguments, result, err);
         told = true) {
        if (err->status != GB_EXECUTION_UNAVAILABLE || gb_now_ms() > deadline)
            return false;
        if (!told)
            gb_build_log_note(&sandbox->log, "Waiting, because %s", err->message);
        if (!wait_a_second(sandbox))
            return false;
    }
    return true;
}

/* `output` starts with a line break, if there is any. */
static bool check_exit(const json_t *result, const char *output, gb_error *err)
{
    const char *killed_by = gb_member_text(result, "killed_by");
    uint64_t exit_code = gb_member_number(result, "exit_code", 0);
    const json_t *refused = json_array_get(json_object_get(result, "egress_refused"), 0);
    if (!killed_by && !exit_code)
        return true;
    GB_AUTO_BUFFER text = {0};
    if (killed_by)
        gb_buffer_printf(&text, "it was killed (%s)", killed_by);
    else
        gb_buffer_printf(&text, "exit status %" PRIu64, exit_code);
    if (refused)
        gb_buffer_printf(&text, "; the proxy refused %s:%" PRIu64 " (%s)",
                         gb_member_text(refused, "host"), gb_member_number(refused, "port", 0),
                         gb_member_text(refused, "reason"));
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "%s%s", text.data, output ? output : "");
}

static void ignore_start(void *context)
{
    (void)context;
}

/* Takes `arguments` over, and sends the output to the log. */
static bool run_logged(gb_build_sandbox *sandbox, json_t *arguments, gb_error *err)
{
    json_auto_t *owned = arguments;
    json_auto_t *result = NULL;
    gb_caller caller = sandbox->caller;
    caller.sink = &(gb_output_sink){&sandbox->log, ignore_start, gb_build_log_write};
    json_object_update_new(owned, json_pack("{s:s, s:i, s:s}", "on_output_limit", "truncate",
                                            "maximum_output_bytes", GB_BUILD_OUTPUT_BYTES_MAX,
                                            "working_directory", "/"));
    bool called = call(sandbox, &caller, "sandbox.run_command", owned, &result, err);
    gb_build_log_flush(&sandbox->log);
    return called && check_exit(result, sandbox->log.tail.data, err);
}

/* One of the scripts above, as root. Takes `arguments` over. */
static bool run_as_root(gb_build_sandbox *sandbox, const char *script, json_t *arguments,
                        gb_error *err)
{
    json_auto_t *owned = arguments;
    json_t *command = json_pack("[s, s, s]", "/bin/sh", "-es", "--");
    json_array_extend(command, owned);
    return run_logged(
        sandbox, json_pack("{s:o, s:s, s:s}", "command", command, "stdin", script, "user", "0"),
        err);
}

/* The arguments that run a line of the plan with the present settings. */
static json_t *shell(const gb_build_sandbox *sandbox, const char *line, const char *user)
{
    return json_pack("{s:[s, s, s, s, s, s], s:s, s:O, s:s}", "command", "/bin/sh", "-c",
                     run_script, "sh", setting(sandbox, "workdir"), line, "user",
                     *user ? user : setting(sandbox, "user"), "env",
                     json_object_get(sandbox->settings, "env"), "working_directory", "/");
}

/* Gives what a script of the shell prints, with the present variables. */
static bool evaluate(gb_build_sandbox *sandbox, const char *script, json_t **value, gb_error *err)
{
    json_auto_t *result = NULL;
    json_auto_t *arguments =
        json_pack("{s:[s], s:s, s:s, s:O, s:s}", "command", "/bin/sh", "stdin", script, "user",
                  setting(sandbox, "user"), "env", json_object_get(sandbox->settings, "env"),
                  "working_directory", "/");
    if (!call(sandbox, &sandbox->caller, "sandbox.run_command", arguments, &result, err))
        return false;
    GB_AUTO_FREE char *errors = gb_format("\n%.500s", gb_member_text(result, "stderr"));
    if (!check_exit(result, errors, err))
        return false;
    if (gb_member_flag(result, "stdout_truncated") ||
        !gb_json_string(json_object_get(result, "stdout")))
        return GB_FAIL(err, GB_TOO_LARGE, "a value is too long, or is not text");
    *value = json_incref(json_object_get(result, "stdout"));
    return true;
}

static bool expand(gb_build_sandbox *sandbox, const char *text, json_t **value, gb_error *err)
{
    GB_AUTO_FREE char *word = gb_build_quote_value(text);
    GB_AUTO_FREE char *script = gb_format("printf %%s %s", word);
    if (strchr(text, '$'))
        return evaluate(sandbox, script, value, err);
    *value = json_string(text);
    return true;
}

/* A relative path starts at the working directory, or else at the user's home. */
static bool locate(gb_build_sandbox *sandbox, const char *given, char **path, gb_error *err)
{
    json_auto_t *expanded = NULL;
    json_auto_t *home = NULL;
    const char *from = setting(sandbox, "workdir");
    if (!expand(sandbox, given, &expanded, err))
        return false;
    const char *text = json_string_value(expanded);
    if (*text != '/' && !*from && !expand(sandbox, "$HOME", &home, err))
        return false;
    from = home ? json_string_value(home) : from;
    *path = *text == '/' ? gb_copy_string(text)
                         : gb_format("%s/%s", strcmp(from, "/") == 0 ? "" : from, text);
    return true;
}

/* As with Docker, each value sees the variables as they were before the step. */
static bool set_variables(gb_build_sandbox *sandbox, const json_t *step, gb_error *err)
{
    json_auto_t *added = json_object();
    for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i += 2) {
        json_t *value;
        if (!expand(sandbox, gb_build_step_argument(step, i + 1), &value, err))
            return false;
        json_object_set_new(added, gb_build_step_argument(step, i), value);
    }
    json_t *env = json_object_get(sandbox->settings, "env");
    json_object_update(env, added);
    /* Every command is a login shell's, and the image's profile would replace PATH. */
    if (json_object_get(added, "PATH"))
        json_object_set(env, "GLOVEBOX_LOGIN_PATH", json_object_get(added, "PATH"));
    return gb_check_run_env(sandbox->worker->config, env, err);
}

static bool set_directory(gb_build_sandbox *sandbox, const char *given, gb_error *err)
{
    GB_AUTO_FREE char *path = NULL;
    if (!locate(sandbox, given, &path, err) ||
        !run_as_root(sandbox, directory_script, json_pack("[s, s]", setting(sandbox, "user"), path),
                     err))
        return false;
    json_object_set_new(sandbox->settings, "workdir", json_string(path));
    return true;
}

static bool set_user(gb_build_sandbox *sandbox, const char *name, gb_error *err)
{
    json_object_set_new(sandbox->settings, "user", json_string(name));
    return strcmp(name, "root") == 0 ||
           run_as_root(sandbox, account_script, json_pack("[s]", name), err);
}

static bool pump(gb_artifact_reader *reader, gb_fs *fs, gb_error *err)
{
    GB_AUTO_FREE char *chunk = gb_alloc(GB_ARTIFACT_BLOCK_SIZE);
    json_auto_t *written = NULL;
    for (size_t got; gb_artifact_reader_read(reader, chunk, GB_ARTIFACT_BLOCK_SIZE, &got, err);) {
        if (!got)
            return gb_fs_result(fs, &written, err);
        if (!gb_fs_upload(fs, chunk, got, err))
            break;
    }
    return false;
}

static bool send_archive(gb_build_sandbox *sandbox, const char *hash, gb_error *err)
{
    gb_worker *worker = sandbox->worker;
    GB_AUTO(gb_artifact_reader) *reader = NULL;
    gb_artifact artifact;
    gb_fs *fs;
    if (!gb_upload_find(worker, sandbox->caller.principal->tenant_id, hash, &artifact, err) ||
        !gb_artifacts_read(worker->artifacts, &artifact, 0, artifact.ref.size_bytes, &reader,
                           err) ||
        !gb_fs_open(worker, &sandbox->caller, &(gb_fs_arguments){GB_FS_WRITE, ARCHIVE, .user = "0"},
                    &fs, err))
        return false;
    bool sent = pump(reader, fs, err);
    gb_fs_close(fs, sent ? GB_OK : err->status);
    return sent;
}

static bool copy(gb_build_sandbox *sandbox, const json_t *step, gb_error *err)
{
    const char *owner = gb_build_step_argument(step, 2);
    GB_AUTO_FREE char *target = NULL;
    return locate(sandbox, gb_build_step_argument(step, 1), &target, err) &&
           send_archive(sandbox, gb_member_text(step, "filesHash"), err) &&
           run_as_root(sandbox, copy_script,
                       json_pack("[s, s, s, s]", *owner ? owner : setting(sandbox, "user"),
                                 gb_build_step_argument(step, 0), target,
                                 gb_build_step_argument(step, 3)),
                       err);
}

bool gb_build_prepare(gb_build_sandbox *sandbox, gb_error *err)
{
    return run_as_root(sandbox, account_script, json_pack("[s]", GB_TEMPLATE_USER), err);
}

bool gb_build_step(gb_build_sandbox *sandbox, const json_t *step, gb_error *err)
{
    const char *first = gb_build_step_argument(step, 0);
    if (gb_build_step_is(step, "RUN"))
        return run_logged(sandbox, shell(sandbox, first, gb_build_step_argument(step, 1)), err);
    if (gb_build_step_is(step, "COPY"))
        return copy(sandbox, step, err);
    if (gb_build_step_is(step, "ENV"))
        return set_variables(sandbox, step, err);
    return gb_build_step_is(step, "USER") ? set_user(sandbox, first, err)
                                          : set_directory(sandbox, first, err);
}

/* Logs what the process has printed so far, and fails if it has. */
static bool check_process(gb_build_sandbox *sandbox, const char *process_id, gb_error *err)
{
    json_auto_t *arguments = json_pack("{s:s, s:i}", "process_id", process_id, "wait_seconds", 0);
    json_auto_t *result = NULL;
    if (!call(sandbox, &sandbox->caller, "process.read", arguments, &result, err))
        return false;
    const json_t *out = json_object_get(result, "stdout");
    const json_t *errors = json_object_get(result, "stderr");
    gb_build_log_write(&sandbox->log, GB_STDOUT, json_string_value(out), json_string_length(out));
    gb_build_log_write(&sandbox->log, GB_STDERR, json_string_value(errors),
                       json_string_length(errors));
    gb_build_log_flush(&sandbox->log);
    return check_exit(result, sandbox->log.tail.data, err) || GB_WRAP(err, "the start command");
}

bool gb_build_start_command(gb_build_sandbox *sandbox, gb_error *err)
{
    json_auto_t *start = shell(sandbox, setting(sandbox, "start"), "");
    json_auto_t *process = NULL;
    if (!call(sandbox, &sandbox->caller, "process.start", start, &process, err))
        return false;
    for (int64_t deadline = gb_now_ms() + READY_SECONDS * 1000;;) {
        json_t *probe = shell(sandbox, setting(sandbox, "ready"), "");
        json_object_set_new(probe, "timeout_seconds", json_integer(READY_SECONDS));
        gb_error unready;
        bool ready = run_logged(sandbox, probe, &unready);
        if (!check_process(sandbox, gb_member_text(process, "process_id"), err))
            return false;
        if (ready)
            return true;
        *err = unready;
        if (gb_now_ms() > deadline || !wait_a_second(sandbox))
            return GB_WRAP(err, "the ready command did not succeed within %d s", READY_SECONDS);
    }
}
