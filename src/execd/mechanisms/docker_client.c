#include "execd/mechanisms/docker_client.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "execd/mechanisms/docker_root.h"
#include "images/catalog.h"
#include "runtimes/docker.h"
#include "wire/handover.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define EMPTY_IMAGE "glovebox-empty:1"
#define EMPTY_TAR_BYTES 1024
#define GUEST "/glovebox-guest"

/* The daemon may be removing it already, and then refuses until it has done so. */
static bool remove_container(const gb_host *host, const char *name, gb_error *err)
{
    const char *const arguments[] = {"rm", "--force", name, NULL};
    int64_t deadline = gb_now_ms() + GB_DOCKER_PATIENCE_MS;
    while (!gb_docker_call(host->config, arguments, -1, NULL, err))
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
    if (gb_docker_call(host->config, (const char *[]){"image", "inspect", EMPTY_IMAGE, NULL}, -1,
                       NULL, err))
        return true;
    GB_AUTO_CLOSE int archive = memfd_create("empty", MFD_CLOEXEC);
    return ftruncate(archive, EMPTY_TAR_BYTES) == 0
               ? gb_docker_call(host->config, (const char *[]){"import", "-", EMPTY_IMAGE, NULL},
                                archive, NULL, err)
               : GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make an empty image");
}

bool gb_docker_prepare_daemon(const gb_host *host, gb_error *err)
{
    GB_AUTO_FREE char *label = label_of(host);
    GB_AUTO_FREE char *filter = gb_format("--filter=label=%s", label);
    GB_AUTO_BUFFER left = {0};
    GB_AUTO_BUFFER engine = {0};
    if (!gb_docker_examine(host->config, &engine, err) ||
        !gb_docker_call(host->config, (const char *[]){"ps", "--all", "--quiet", filter, NULL}, -1,
                        &left, err))
        return false;
    GB_LOG(GB_INFO, "docker.found", GB_TEXT("engine", engine.data));
    for (char *rest = left.data, *id; (id = strsep(&rest, "\n")) && *id;)
        if (!remove_container(host, id, err))
            return GB_WRAP(err, "cannot clean up after the last executor");
    return make_empty_image(host, err);
}

/* `docker image prune --all` takes the empty image whenever no sandbox runs. */
static bool run_with_image(const gb_host *host, const char *const *arguments, gb_error *err)
{
    return gb_docker_call(host->config, arguments, -1, NULL, err) ||
           (strcasestr(err->message, "no such image") && make_empty_image(host, err) &&
            gb_docker_call(host->config, arguments, -1, NULL, err));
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
    if (run_with_image(sandbox->host, gb_strings_vector(&arguments), err))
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
