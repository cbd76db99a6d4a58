#include "execd/mechanisms/docker_client.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "execd/mechanisms/docker_root.h"
#include "images/catalog.h"
#include "wire/handover.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define USUAL_SOCKET "/run/docker.sock"
#define EMPTY_IMAGE "glovebox-empty:1"
#define EMPTY_TAR_BYTES 1024
#define GUEST "/glovebox-guest"
#define PATIENCE_MS 30000
#define OUTPUT_MAX (1024 * 1024)

static char *find_client(gb_error *err)
{
    char *client = gb_find_program("docker");
    if (!client)
        gb_error_set(err, GB_CONFIGURATION, "the docker command is missing: install Docker Engine");
    return client;
}

bool gb_docker_check_client(gb_error *err)
{
    GB_AUTO_FREE char *client = find_client(err);
    return client;
}

static const char *daemon_socket(const gb_host *host)
{
    return host->config->docker_socket ? host->config->docker_socket : USUAL_SOCKET;
}

static bool read_back(int file, gb_buffer *text)
{
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", file);
    return gb_read_file(AT_FDCWD, path, OUTPUT_MAX, text);
}

/* `input` may be -1, and `output` NULL. Nobody's contexts, proxies or plugins apply. */
static bool docker(const gb_host *host, const char *const *arguments, int input, gb_buffer *output,
                   gb_error *err)
{
    GB_AUTO_FREE char *client = find_client(err);
    if (!client)
        return false;
    GB_AUTO_STRINGS argv = {0};
    gb_strings_add(&argv, client);
    gb_strings_add(&argv, "--config=/nonexistent");
    gb_strings_adopt(&argv, gb_format("--host=unix://%s", daemon_socket(host)));
    for (const char *const *argument = arguments; *argument; argument++)
        gb_strings_add(&argv, *argument);
    GB_AUTO_CLOSE int said = memfd_create("stdout", MFD_CLOEXEC);
    GB_AUTO_CLOSE int complained = memfd_create("stderr", MFD_CLOEXEC);
    const int fds[] = {input, said, complained};
    gb_spawn spawn = {.argv = gb_strings_vector(&argv),
                      .fds = fds,
                      .fd_count = GB_COUNT(fds),
                      .new_session = true,
                      .parent_death_signal = SIGKILL};
    gb_child child;
    int status;
    if (!gb_child_start(&spawn, &child, err))
        return false;
    if (!gb_child_wait(&child, gb_now_ms() + PATIENCE_MS, &status)) {
        gb_child_kill(&child, GB_NEVER);
        return GB_FAIL(err, GB_INTERNAL, "docker %s got no answer", arguments[0]);
    }
    if (status == 0 && (!output || read_back(said, output)))
        return true;
    GB_AUTO_BUFFER complaint = {0};
    read_back(complained, &complaint);
    return GB_FAIL(err, GB_INTERNAL, "docker %s failed: %.400s", arguments[0],
                   complaint.length ? complaint.data : "");
}

/* The daemon may be removing it already, and then refuses until it has done so. */
static bool remove_container(const gb_host *host, const char *name, gb_error *err)
{
    const char *const arguments[] = {"rm", "--force", name, NULL};
    int64_t deadline = gb_now_ms() + PATIENCE_MS;
    while (!docker(host, arguments, -1, NULL, err))
        if (!strstr(err->message, "in progress") || gb_now_ms() > deadline)
            return strcasestr(err->message, "no such container");
    return true;
}

static char *label_of(const gb_host *host)
{
    struct stat state = {0};
    fstat(host->state, &state);
    return gb_format("glovebox.executor=%jx-%jx", (uintmax_t)state.st_dev, (uintmax_t)state.st_ino);
}

static bool make_empty_image(const gb_host *host, gb_error *err)
{
    if (docker(host, (const char *[]){"image", "inspect", EMPTY_IMAGE, NULL}, -1, NULL, err))
        return true;
    GB_AUTO_CLOSE int archive = memfd_create("empty", MFD_CLOEXEC);
    return ftruncate(archive, EMPTY_TAR_BYTES) == 0
               ? docker(host, (const char *[]){"import", "-", EMPTY_IMAGE, NULL}, archive, NULL,
                        err)
               : GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make an empty image");
}

bool gb_docker_prepare_daemon(const gb_host *host, gb_error *err)
{
    GB_AUTO_FREE char *label = label_of(host);
    GB_AUTO_FREE char *filter = gb_format("--filter=label=%s", label);
    GB_AUTO_BUFFER left = {0};
    if (!docker(host, (const char *[]){"ps", "--all", "--quiet", filter, NULL}, -1, &left, err))
        return GB_WRAP(
            err, "no Docker Engine answers at %s: start it, or set sandbox.docker.daemon_socket",
            daemon_socket(host));
    for (char *rest = left.data, *id; (id = strsep(&rest, "\n")) && *id;)
        if (!remove_container(host, id, err))
            return GB_WRAP(err, "cannot clean up after the last executor");
    return make_empty_image(host, err);
}

/* Docker reads the option as a row of CSV. */
static char *bind_option(const char *state, const char *name, const char *target)
{
    gb_buffer option = {0};
    gb_buffer_printf(&option, "--mount=type=bind,readonly,target=%s,\"source=", target);
    for (; *state; state++)
        gb_buffer_append(&option, *state == '"' ? "\"\"" : state, *state == '"' ? 2 : 1);
    gb_buffer_printf(&option, "/%s\"", name);
    return gb_buffer_take(&option);
}

bool gb_docker_run(const gb_sandbox *sandbox, gb_error *err)
{
    GB_AUTO_FREE char *link = gb_format("/proc/self/fd/%d", sandbox->host->state);
    GB_AUTO_FREE char *state = realpath(link, NULL);
    if (!state)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot find state_dir");
    GB_AUTO_FREE char *name = gb_format("glovebox-%s", sandbox->id);
    GB_AUTO_FREE char *label = label_of(sandbox->host);
    /* Docker's own is small, and runs no program. */
    GB_AUTO_FREE char *shared_memory =
        gb_format("/dev/shm:exec,mode=1777,size=%" PRIu64, sandbox->limits.memory_bytes);
    GB_AUTO_FREE char *socket = gb_format(GB_DOCKER_SOCKETS "/%s", sandbox->id);
    GB_AUTO_FREE char *socket_mount = bind_option(state, socket, GB_HANDOVER_SOCKET);
    GB_AUTO_FREE char *guest_mount = bind_option(state, GB_DOCKER_GUEST, GUEST);
    // clang-format off
    const char *const options[] = {
        "run", "--detach", "--rm", "--pull=never", "--name", name, "--label", label,
        "--runtime=runc", "--init=false", "--log-driver=none", "--userns=host", "--ipc=private",
        "--network=none", "--hostname", GB_SANDBOX_HOSTNAME,
        "--read-only", "--security-opt=no-new-privileges",
        "--cap-drop=ALL", "--cap-add=SETUID", "--cap-add=SETGID", "--cap-add=KILL",
        "--cap-add=CHOWN", "--cap-add=SETPCAP",
        "--ulimit=nofile=8192", "--ulimit=core=0", "--tmpfs", shared_memory,
        "--tmpfs", GB_DOCKER_IMAGE, "--tmpfs", GB_DOCKER_VOLUME,
        "--tmpfs", (GB_DOCKER_RUN ":mode=755"), socket_mount, guest_mount,
    };
    // clang-format on
    GB_AUTO_STRINGS arguments = {0};
    for (size_t i = 0; i < GB_COUNT(options); i++)
        gb_strings_add(&arguments, options[i]);
    /* Docker turns IPv6 off, and then a connection to localhost fails as tools do not expect. */
    if (access("/proc/sys/net/ipv6", F_OK) == 0)
        gb_strings_add(&arguments, "--sysctl=net.ipv6.conf.all.disable_ipv6=0");
    gb_strings_add(&arguments, EMPTY_IMAGE);
    gb_strings_add(&arguments, GUEST);
    gb_strings_add(&arguments, GB_HANDOVER_OPTION);
    if (docker(sandbox->host, gb_strings_vector(&arguments), -1, NULL, err))
        return true;
    /* Docker's words name paths of the host, which a caller must not see. */
    GB_LOG(GB_ERROR, "runtime.failed", GB_TEXT("environment", sandbox->id),
           GB_TEXT("output", err->message));
    return GB_FAIL(err, GB_INTERNAL, "Docker did not start a container: see the executor's log");
}

void gb_docker_remove(const gb_sandbox *sandbox)
{
    gb_error err;
    GB_AUTO_FREE char *name = gb_format("glovebox-%s", sandbox->id);
    if (!remove_container(sandbox->host, name, &err))
        GB_LOG(GB_WARNING, "container.left", GB_TEXT("environment", sandbox->id),
               GB_TEXT("message", err.message));
}
