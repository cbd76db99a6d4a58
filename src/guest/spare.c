#include "guest/spare.h"

#include "base/embed.h"
#include "base/fd.h"
#include "base/text.h"
#include "guest/membership.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* These differ from cell to cell, and no module reads them as it is imported. */
#define PER_CELL "GLOVEBOX_BRIDGE_"

GB_EMBED(gb_spare_program, SPARE_PROGRAM);

static const char *const python[] = {"python3", "-u", "-c"};

static char *identity_of(const gb_launch *launch)
{
    const gb_account *account = &launch->account;
    return gb_format("%u %u %zu %s", account->user, account->group, account->groups.length,
                     launch->directory);
}

static void add_arguments(gb_strings *argv, const char *modules)
{
    static const char *const shell[] = {"sh", "-c", ":"};
    for (size_t i = 0; i < GB_COUNT(python); i++)
        gb_strings_add(argv, *modules ? python[i] : shell[i]);
    if (*modules) {
        gb_strings_add(argv, gb_spare_program);
        gb_strings_add(argv, modules);
    }
}

/* As the streams of a job: its user owns the pipes, and our ends never block. */
static bool launch_with_streams(gb_spare *spare, const gb_launch *launch, const gb_machine *machine)
{
    int ends[3][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
    uid_t user = launch->account.user;
    bool opened = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends[0]) == 0;
    for (size_t i = 0; opened && i < GB_COUNT(ends); i++)
        opened = (i == 0 || (pipe2(ends[i], O_CLOEXEC) == 0 && !fchown(ends[i][0], user, user))) &&
                 gb_set_nonblocking(ends[i][0]);
    int stdio[3] = {ends[0][1], ends[1][1], ends[2][1]};
    *spare = (gb_spare){.pid = opened ? gb_launch_process(launch, stdio, machine) : -1,
                        .control = ends[0][0],
                        .output = {ends[1][0], ends[2][0]}};
    for (size_t i = 0; i < GB_COUNT(stdio); i++)
        gb_close(&stdio[i]);
    return spare->pid > 0;
}

/* It writes its complaint, and a NUL if it is ready. Sets ETIMEDOUT. */
static bool await_ready(int control, int64_t deadline, gb_buffer *complaint)
{
    char text[GB_COMPLAINT_MAX];
    while (complaint->length < sizeof text && gb_wait_fd(control, POLLIN, deadline)) {
        errno = 0;
        ssize_t got = read(control, text, sizeof text);
        if (got <= 0)
            return false;
        gb_buffer_append(complaint, text, strnlen(text, (size_t)got));
        if (!text[got - 1])
            return true;
    }
    return false;
}

void gb_spare_start(gb_spare *spare, gb_launch *launch, const char *modules, int64_t deadline,
                    const gb_machine *machine, gb_buffer *complaint)
{
    add_arguments(&launch->argv, modules);
    if (launch_with_streams(spare, launch, machine) &&
        await_ready(spare->control, deadline, complaint) && *modules) {
        spare->identity = identity_of(launch);
        spare->variables = launch->environment;
        launch->environment = (gb_strings){0};
        return;
    }
    if (*modules && !complaint->length)
        gb_buffer_append_text(complaint,
                              errno == ETIMEDOUT
                                  ? "the imports took over half of sandbox.start_budget_seconds"
                                  : "python3 is missing, or exited during the imports");
    gb_spare_drop(spare);
}

static bool is_started_alike(const gb_spare *spare, const gb_launch *launch)
{
    GB_AUTO_FREE char *identity = identity_of(launch);
    bool alike = strcmp(identity, spare->identity) == 0 && launch->argv.count > GB_COUNT(python);
    for (size_t i = 0; alike && i < GB_COUNT(python); i++)
        alike = strcmp(launch->argv.items[i], python[i]) == 0;
    size_t shared = 0;
    for (size_t i = 0; alike && i < launch->environment.count; i++) {
        const char *entry = launch->environment.items[i];
        bool has = gb_strings_contain(&spare->variables, entry);
        shared += has;
        alike = has || gb_starts_with(entry, PER_CELL);
    }
    return alike && shared == spare->variables.count;
}

/* A size in 8 hex digits, and strings that end in a NUL: variables, an empty one, the arguments. */
static bool hand_over(const gb_spare *spare, const gb_launch *launch)
{
    GB_AUTO_BUFFER strings = {0};
    GB_AUTO_BUFFER message = {0};
    for (char *const *entry = launch->environment.items; *entry; entry++)
        if (gb_starts_with(*entry, PER_CELL))
            gb_buffer_append(&strings, *entry, strlen(*entry) + 1);
    gb_buffer_append(&strings, "", 1);
    for (char *const *argument = launch->argv.items; *argument; argument++)
        gb_buffer_append(&strings, *argument, strlen(*argument) + 1);
    gb_buffer_printf(&message, "%08zx", strings.length);
    gb_buffer_append(&message, strings.data, strings.length);
    return write(spare->control, message.data, message.length) == (ssize_t)message.length;
}

static void forget(gb_spare *spare)
{
    gb_close(&spare->control);
    for (size_t i = 0; i < GB_COUNT(spare->output); i++)
        gb_close(&spare->output[i]);
    free(spare->identity);
    gb_strings_release(&spare->variables);
    *spare = (gb_spare){0};
}

bool gb_spare_take(gb_spare *spare, const gb_launch *launch, pid_t *pid, int *control,
                   int output[2])
{
    if (!spare->pid || !is_started_alike(spare, launch) || !hand_over(spare, launch)) {
        gb_spare_drop(spare);
        return false;
    }
    *pid = spare->pid;
    *control = gb_take_fd(&spare->control);
    for (size_t i = 0; i < GB_COUNT(spare->output); i++)
        output[i] = gb_take_fd(&spare->output[i]);
    forget(spare);
    return true;
}

/* The guest has no other child yet. */
void gb_spare_drop(gb_spare *spare)
{
    if (!spare->pid)
        return;
    while (gb_membership_signal(GB_SPARE_SERIAL, 0, SIGKILL) && waitpid(-1, NULL, __WALL) > 0)
        continue;
    forget(spare);
}
