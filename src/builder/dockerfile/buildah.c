#include "builder/dockerfile/buildah.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/signals.h"
#include "base/text.h"
#include "builder/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define CONTEXT "context"
#define SETTINGS GB_BUILDAH_TOOLS "/containers"
#define STORAGE GB_BUILD_CACHE "/storage"
#define ERROR_MARK "Error: "
#define KEPT_MAX (64 * 1024)
#define ERROR_SHOWN_MAX 480
#define DISK_CHECK_MS 250
#define TIDY_MS (10 * 60 * 1000)

/* With a mount of its own over its directory, buildah would hide the stand-ins. */
#define STORAGE_CONF                                                                               \
    "[storage]\ndriver = \"overlay\"\ngraphroot = \"" STORAGE "\"\nrunroot = \"/tmp/storage\"\n"   \
    "[storage.options.overlay]\nskip_mount_home = \"true\"\n"

/* So that FROM cannot name a file of the host's, as in tarball:/usr/share/x.tar. */
#define ACCEPT "[{\"type\": \"insecureAcceptAnything\"}]"
#define POLICY                                                                                     \
    "{\"default\": [{\"type\": \"reject\"}], \"transports\": {\"containers-storage\": "            \
    "{\"\": " ACCEPT "}, \"oci\": {\"" GB_BUILD_TOOLS "\": " ACCEPT "}}}"

/* It takes away the names in the file `names`, so that the next build looks each up again. */
#define TIDY                                                                                       \
    "cd " GB_BUILD_CACHE "\n"                                                                      \
    "if [ -e names ]; then\n"                                                                      \
    "  buildah rm --all\n"                                                                         \
    "  while read -r name; do buildah rmi -- \"$name\" || :; done <names\n"                        \
    "  find tmp -mindepth 1 -maxdepth 1 ! -name '" GB_BUILD_CACHE_MOUNTS "*' -exec rm -rf {} +\n"  \
    "  rm names\n"                                                                                 \
    "fi >/dev/null 2>&1\n"

typedef struct running {
    gb_buildah *buildah;
    const gb_buildah_call *call;
    bool tidies;
    int out[2], errors[2]; /* pipes */
    gb_buffer said;        /* of its stderr: half a line, or all from its error on */
} running;

static void running_release(running *run)
{
    for (size_t end = 0; end < 2; end++) {
        gb_close(&run->out[end]);
        gb_close(&run->errors[end]);
    }
    gb_buffer_release(&run->said);
}

static bool join_build(void *context)
{
    const running *run = context;
    const gb_buildah *buildah = run->buildah;
    for (size_t i = 0; !run->tidies && i < buildah->cgroup.directories.count; i++) {
        GB_AUTO_CLOSE int entrance = gb_cgroup_open_entrance(&buildah->cgroup, i);
        if (entrance < 0 || !gb_write_all(entrance, "0", 1))
            return false;
    }
    return (run->call->pulls || setns(buildah->proxy.network, CLONE_NEWNET) == 0) &&
           dup2(run->out[1], STDOUT_FILENO) >= 0 && dup2(run->errors[1], STDERR_FILENO) >= 0;
}

static void make_environment(bool pulls, gb_strings *environment)
{
    static const char *const fixed[] = {
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME=/tmp",
        "XDG_RUNTIME_DIR=/tmp",
        "TMPDIR=" GB_BUILD_TMP,
        "CONTAINERS_CONF=/dev/null",
        "CONTAINERS_STORAGE_CONF=" GB_BUILD_TOOLS "/storage.conf",
    };
    static const char *const proxies[] = {"http_proxy", "https_proxy", "no_proxy"};
    for (size_t i = 0; i < GB_COUNT(fixed); i++)
        gb_strings_add(environment, fixed[i]);
    for (size_t i = 0; i < GB_COUNT(proxies); i++) {
        const char *ours = gb_starts_with(proxies[i], "http") ? GB_BUILD_PROXY_URL : NULL;
        const char *value = pulls ? getenv(proxies[i]) : ours;
        if (value)
            gb_strings_adopt(environment, gb_format("%s=%s", proxies[i], value));
    }
}

static bool execute(void *context, gb_error *err)
{
    const running *run = context;
    const gb_strings *stand_ins = &run->buildah->stand_ins;
    for (size_t i = 0; !run->tidies && i < stand_ins->count; i++) {
        GB_AUTO_FREE char *base = gb_format("/" GB_BUILDAH_BASE_PREFIX "%s", stand_ins->items[i]);
        GB_AUTO_FREE char *layer = gb_format(STORAGE "/overlay/%s/diff", stand_ins->items[i]);
        if (mount(base, layer, NULL, MS_BIND, NULL) != 0)
            return GB_FAIL_ERRNO(
                err, GB_INTERNAL,
                "cannot put an installed image into the layer cache (try `glovebox "
                "image prune`)");
    }
    /* Parts of buildah ignore TMPDIR. */
    if (!gb_make_directories("/var", 0755) || symlink(GB_BUILD_TMP, "/var/tmp") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot give buildah a /var/tmp");
    GB_AUTO_STRINGS argv = {0};
    GB_AUTO_STRINGS environment = {0};
    for (const char *const *word = (const char *[]){"sh", "-ec", run->call->script, "sh", NULL};
         *word; word++)
        gb_strings_add(&argv, *word);
    for (const char *const *word = run->call->arguments; word && *word; word++)
        gb_strings_add(&argv, *word);
    make_environment(run->call->pulls, &environment);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    execve("/bin/sh", argv.items, environment.items);
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start buildah");
}

/* These two return whether there may be more to read at once. */
static bool pass_output(running *run)
{
    char block[KEPT_MAX];
    ssize_t size = read(run->out[0], block, sizeof block);
    gb_buffer *kept = run->call->output;
    if (size > 0 && !kept)
        gb_write_all(STDERR_FILENO, block, (size_t)size);
    else if (size > 0 && kept->length < KEPT_MAX)
        gb_buffer_append(kept, block, (size_t)size);
    return size > 0;
}

static bool pass_errors(running *run)
{
    char block[KEPT_MAX];
    gb_buffer *said = &run->said;
    ssize_t size = read(run->errors[0], block, sizeof block);
    if (size > 0 && said->length < GB_ARGV_BYTES_MAX)
        gb_buffer_append(said, block, (size_t)size);
    for (const char *end; said->length && !gb_starts_with(said->data, ERROR_MARK) &&
                          (end = memchr(said->data, '\n', said->length));) {
        gb_write_all(STDERR_FILENO, said->data, (size_t)(end + 1 - said->data));
        gb_buffer_consume(said, (size_t)(end + 1 - said->data));
    }
    return size > 0;
}

static bool check_limits(const gb_buildah *buildah, gb_error *err)
{
    const gb_dockerfile_options *options = buildah->options;
    struct statvfs disk;
    if (gb_signals_next(buildah->scratch->signals))
        return GB_FAIL(err, GB_INTERNAL, "interrupted");
    if (gb_now_ms() >= buildah->deadline)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the build took more than %" PRIu64 " s: raise --timeout",
                       options->limits.wall_clock_seconds);
    return (fstatvfs(buildah->cache.lock, &disk) == 0 &&
            disk.f_bavail * disk.f_frsize >= options->min_free_disk_bytes) ||
           GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "the image directory's disk has less room than sandbox.min_free_disk_bytes: "
                   "`glovebox image prune` empties the layer cache");
}

static bool watch(void *context, int child, gb_error *err)
{
    running *run = context;
    gb_buildah *buildah = run->buildah;
    if (run->tidies)
        return gb_wait_fd(child, POLLIN, gb_now_ms() + TIDY_MS) ||
               GB_FAIL(err, GB_INTERNAL, "buildah does not finish cleaning up");
    GB_CLEANUP(gb_watches_release) gb_watches watches = {0};
    for (bool ended = false; !ended;) {
        gb_watches_reset(&watches);
        size_t slot = gb_watch(&watches, child, POLLIN);
        gb_watch(&watches, run->out[0], POLLIN);
        gb_watch(&watches, run->errors[0], POLLIN);
        gb_watch(&watches, buildah->scratch->signals, POLLIN);
        gb_build_proxy_watch(&buildah->proxy, &watches);
        gb_watch_until(&watches, gb_now_ms() + DISK_CHECK_MS);
        gb_watches_wait(&watches);
        ended = gb_watched(&watches, slot);
        while (pass_output(run) && ended)
            continue;
        while (pass_errors(run) && ended)
            continue;
        if (!gb_build_proxy_serve(&buildah->proxy, err) || !check_limits(buildah, err))
            return false;
    }
    return true;
}

/* Where /etc/resolv.conf leads if it is a link out of /etc, as under systemd-resolved. Or NULL. */
static char *resolver_directory(void)
{
    GB_AUTO_FREE char *path = realpath("/etc/resolv.conf", NULL);
    if (!path || gb_starts_with(path, "/etc/") || strrchr(path, '/') == path)
        return NULL;
    return gb_copy_bytes(path, (size_t)(strrchr(path, '/') - path));
}

static bool confine(running *run, gb_error *err)
{
    const gb_buildah *buildah = run->buildah;
    if (pipe2(run->out, O_CLOEXEC) != 0 || pipe2(run->errors, O_CLOEXEC) != 0 ||
        !gb_set_nonblocking(run->out[0]) || !gb_set_nonblocking(run->errors[0]))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot take the output of buildah");
    GB_AUTO_FREE gb_bind *binds = gb_resize(NULL, buildah->stand_ins.count + 5, sizeof *binds);
    GB_AUTO_STRINGS bases = {0};
    size_t count = 0;
    binds[count++] = (gb_bind){GB_BUILDAH_TOOLS, GB_BUILD_TOOLS, false};
    binds[count++] = (gb_bind){GB_CACHE_STORAGE, GB_BUILD_CACHE, true};
    binds[count++] = (gb_bind){CONTEXT, GB_BUILD_CONTEXT, false};
    binds[count++] = run->call->pulls ? (gb_bind){"login", "/login", false}
                                      : (gb_bind){SETTINGS, "/etc/containers", false};
    GB_AUTO_FREE char *resolver = run->call->pulls ? resolver_directory() : NULL;
    if (resolver)
        binds[count++] = (gb_bind){resolver, resolver, false};
    for (size_t i = 0; i < buildah->stand_ins.count; i++) {
        gb_strings_adopt(&bases,
                         gb_format("/" GB_BUILDAH_BASE_PREFIX "%s", buildah->stand_ins.items[i]));
        binds[count++] = (gb_bind){bases.items[i] + 1, bases.items[i], false};
    }
    /* The network that it keeps is the one that join_build leaves it on. */
    gb_confinement confinement = {.input = -1,
                                  .binds = binds,
                                  .bind_count = count,
                                  .network = true,
                                  .prepare = join_build,
                                  .watch = watch};
    return gb_confine(buildah->scratch, &confinement, execute, run, err);
}

/* The cause comes last, after the whole text of the step. */
static bool fail_as_buildah(gb_buffer *said, gb_error *err)
{
    gb_buffer_consume(said, strlen(ERROR_MARK));
    gb_buffer_truncate(said, said->length - gb_ends_with(said->data, "\n"));
    GB_AUTO_FREE char *shown = gb_printable(said->data);
    size_t length = strlen(shown);
    if (length <= ERROR_SHOWN_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "%s", shown);
    return GB_FAIL(err, GB_BAD_REQUEST, "%.*s ... %s",
                   (int)gb_utf8_floor(shown, length, ERROR_SHOWN_MAX / 4), shown,
                   shown + gb_utf8_floor(shown, length, length - ERROR_SHOWN_MAX * 3 / 4));
}

bool gb_buildah_run(gb_buildah *buildah, gb_buildah_call call, gb_error *err)
{
    GB_CLEANUP(running_release) running run = {buildah, &call, .out = {-1, -1}, .errors = {-1, -1}};
    if (confine(&run, err))
        return true;
    if (gb_cgroup_read_counter(&buildah->cgroup, GB_COUNTER_OOM_KILLS))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the build needed more than %" PRIu64 " MiB of memory: raise --memory",
                       buildah->options->limits.memory_bytes >> 20);
    if (run.said.length && gb_starts_with(run.said.data, ERROR_MARK))
        return fail_as_buildah(&run.said, err);
    return *err->message
               ? false
               : GB_FAIL(err, GB_INTERNAL, "buildah failed, for the reason it gave above");
}

void gb_buildah_tidy(gb_buildah *buildah, const char *script, const char *const *arguments)
{
    gb_buildah_call call = {.script = script, .arguments = arguments};
    GB_CLEANUP(running_release)
    running run = {buildah, &call, true, .out = {-1, -1}, .errors = {-1, -1}};
    gb_error left_to_the_next_build;
    confine(&run, &left_to_the_next_build);
}

static bool check_installed(const char *program, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_find_program(program);
    return path || GB_FAIL(err, GB_CONFIGURATION,
                           "building from a Dockerfile needs %s: run `apt-get install %s`", program,
                           program);
}

/* A copy, since the confined root may not be able to reach or run the original. */
static bool copy_program(const gb_scratch *scratch, const char *name, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_sibling_program(name);
    const char *const argv[] = {"install", "--mode=755", "--", path, GB_BUILDAH_TOOLS, NULL};
    return gb_scratch_run(scratch, (gb_host_tool){.argv = argv}, err);
}

static bool write_tools(const gb_scratch *scratch, const gb_build_inputs *inputs, gb_error *err)
{
    const struct {
        const char *path, *text;
    } files[] = {
        {GB_BUILDAH_TOOLS "/Dockerfile", inputs->dockerfile},
        {GB_BUILDAH_TOOLS "/dockerignore", inputs->ignore},
        {GB_BUILDAH_TOOLS "/storage.conf", STORAGE_CONF},
        {SETTINGS "/policy.json", POLICY},
        {SETTINGS "/registries.conf", ""},
        {SETTINGS "/mounts.conf", ""},
        {"login/auth.json", inputs->login ? inputs->login : "{}"},
    };
    bool written = gb_make_directories(SETTINGS, 0755) && gb_make_directories("login", 0755);
    for (size_t i = 0; written && i < GB_COUNT(files); i++)
        written = gb_write_file(AT_FDCWD, files[i].path, files[i].text, 0644);
    return (written || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path)) &&
           copy_program(scratch, GB_BUILD_RUNTIME, err) &&
           copy_program(scratch, GB_BUILD_INIT, err);
}

bool gb_buildah_open(gb_buildah *buildah, const gb_scratch *scratch,
                     const gb_dockerfile_options *options, const gb_build_inputs *inputs,
                     gb_error *err)
{
    buildah->scratch = scratch;
    buildah->options = options;
    if (!check_installed("buildah", err) || !check_installed("runsc", err) ||
        !gb_build_cache_open(scratch, &buildah->cache, err) || !write_tools(scratch, inputs, err))
        return false;
    GB_AUTO_CLOSE int tools = open(GB_BUILDAH_TOOLS, O_PATH | O_CLOEXEC);
    buildah->deadline = gb_now_ms() + (int64_t)options->limits.wall_clock_seconds * 1000;
    /* A build that was killed outright has left its names, and perhaps half a step. */
    return gb_build_mount_context(inputs, CONTEXT, err) &&
           gb_cgroup_create(&buildah->cache.cgroups, "build", &options->limits, &buildah->cgroup,
                            err) &&
           gb_build_proxy_start(&buildah->proxy, &options->allowed, &options->upstream, tools,
                                err) &&
           gb_buildah_run(buildah, (gb_buildah_call){.script = TIDY "mkdir -p tmp; : >names"}, err);
}

void gb_buildah_close(gb_buildah *buildah)
{
    gb_error left_to_the_next_build;
    if (buildah->proxy.process.pid)
        gb_buildah_tidy(buildah, TIDY, NULL);
    if (buildah->deadline)
        umount2(CONTEXT, MNT_DETACH);
    gb_build_proxy_stop(&buildah->proxy);
    if (buildah->cgroup.version)
        gb_cgroup_remove(&buildah->cgroup, &left_to_the_next_build);
    gb_strings_release(&buildah->cgroup.directories);
    gb_strings_release(&buildah->stand_ins);
    gb_build_cache_close(&buildah->cache);
}
