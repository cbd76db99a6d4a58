#include "process/tool.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/strings.h"
#include "process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define OUTPUT_MAX (16 * 1024 * 1024)

static void make_environment(gb_strings *environment)
{
    static const char *const kept[] = {"http_proxy", "https_proxy", "no_proxy"};
    gb_strings_add(environment,
                   "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    gb_strings_add(environment, "LC_ALL=C.UTF-8");
    for (size_t i = 0; i < GB_COUNT(kept); i++) {
        const char *value = getenv(kept[i]);
        if (value)
            gb_strings_adopt(environment, gb_format("%s=%s", kept[i], value));
    }
}

static bool start(const gb_host_tool *tool, int output, gb_child *child, gb_error *err)
{
    char *path = gb_find_program(tool->argv[0]);
    if (!path)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "%s is not installed: `glovebox doctor` names its package", tool->argv[0]);
    GB_AUTO_STRINGS argv = {0};
    GB_AUTO_STRINGS environment = {0};
    gb_strings_adopt(&argv, path);
    for (const char *const *argument = tool->argv + 1; *argument; argument++)
        gb_strings_add(&argv, *argument);
    make_environment(&environment);
    const int fds[] = {-1, output, tool->with_stderr ? output : STDERR_FILENO};
    gb_spawn spawn = {
        .argv = gb_strings_vector(&argv),
        .environment = gb_strings_vector(&environment),
        .fds = fds,
        .fd_count = GB_COUNT(fds),
        .namespaces = tool->namespaces,
        .parent_death_signal = SIGKILL,
    };
    return gb_child_start(&spawn, child, err);
}

bool gb_host_tool_run(const gb_host_tool *tool, gb_error *err)
{
    const char *name = tool->argv[0];
    GB_AUTO_CLOSE int output =
        tool->output ? memfd_create(name, MFD_CLOEXEC) : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (output < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot take the output of %s", name);
    gb_child child = {0};
    if (!start(tool, output, &child, err))
        return false;

    struct pollfd watched[] = {
        {.fd = tool->interrupt ? *tool->interrupt : -1, .events = POLLIN},
        {.fd = child.fd, .events = POLLIN},
    };
    TEMP_FAILURE_RETRY(poll(watched, GB_COUNT(watched), -1));
    int status = 0;
    if (watched[0].revents || !gb_child_wait(&child, GB_NEVER, &status)) {
        gb_child_kill(&child, GB_NEVER);
        return GB_FAIL(err, GB_INTERNAL, "interrupted");
    }
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", output);
    if (tool->output && !gb_read_file(AT_FDCWD, path, OUTPUT_MAX, tool->output))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the output of %s", name);
    return status == 0 ||
           GB_FAIL(err, GB_INTERNAL, "%s failed with status %d, for the reason it gave above", name,
                   status);
}
