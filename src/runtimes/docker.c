#include "runtimes/docker.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/strings.h"
#include "process/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>

#define USUAL_SOCKET "/run/docker.sock"
#define OLDEST_API "1.41" /* of Docker Engine 20.10 */
#define OUTPUT_MAX (1024 * 1024)

static char *find_client(gb_error *err)
{
    char *client = gb_find_program("docker");
    if (!client)
        gb_error_set(err, GB_CONFIGURATION, "the docker command is missing: install Docker Engine");
    return client;
}

static const char *daemon_socket(const gb_sandbox_config *config)
{
    return config->docker_socket ? config->docker_socket : USUAL_SOCKET;
}

static bool read_back(int file, gb_buffer *text)
{
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", file);
    return gb_read_file(AT_FDCWD, path, OUTPUT_MAX, text);
}

bool gb_docker_call(const gb_sandbox_config *config, const char *const *arguments, int input,
                    gb_buffer *output, gb_error *err)
{
    GB_AUTO_FREE char *client = find_client(err);
    if (!client)
        return false;
    GB_AUTO_STRINGS argv = {0};
    gb_strings_add(&argv, client);
    gb_strings_add(&argv, "--config=/nonexistent");
    gb_strings_adopt(&argv, gb_format("--host=unix://%s", daemon_socket(config)));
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
    if (!gb_child_wait(&child, gb_now_ms() + GB_DOCKER_PATIENCE_MS, &status)) {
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

bool gb_docker_examine(const gb_sandbox_config *config, gb_buffer *found, gb_error *err)
{
    static const char *const arguments[] = {
        "version", "--format={{.Server.APIVersion}} {{.Server.Version}}", NULL};
    GB_AUTO_FREE char *client = find_client(err);
    if (!client)
        return false;
    GB_AUTO_CLOSE int erofs = fsopen("erofs", FSOPEN_CLOEXEC);
    if (erofs < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION,
                             "the docker mechanism mounts images, and needs `modprobe erofs`");
    GB_AUTO_BUFFER answer = {0};
    if (!gb_docker_call(config, arguments, -1, &answer, err))
        return GB_WRAP(
            err, "no Docker Engine answers at %s: start it, or set sandbox.docker.daemon_socket",
            daemon_socket(config));
    char *rest = answer.data;
    const char *api = strsep(&rest, " ");
    const char *version = strsep(&rest, "\n");
    if (!version || strverscmp(api, OLDEST_API) < 0)
        return GB_FAIL(err, GB_CONFIGURATION, "%s is not Docker Engine 20.10 or later",
                       daemon_socket(config));
    gb_buffer_printf(found, "Docker Engine %.40s at %s", version, daemon_socket(config));
    return true;
}
