#include "cli/attach/terminal.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "cli/broker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

struct winsize gb_terminal_measure(void)
{
    struct winsize size;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col && size.ws_row)
            return size;
    return (struct winsize){.ws_col = 80, .ws_row = 24};
}

/* Settings that are not ours are a shell's, which has taken the terminal back. */
static void restore(const gb_terminal *terminal, int fd)
{
    struct termios now;
    if (tcgetattr(fd, &now) == 0 && now.c_lflag == terminal->raw.c_lflag &&
        now.c_oflag == terminal->raw.c_oflag)
        tcsetattr(fd, TCSANOW, &terminal->usual);
}

bool gb_terminal_open(gb_terminal *terminal, gb_error *err)
{
    GB_AUTO_CLOSE int kept = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (kept < 0 || tcgetattr(kept, &terminal->usual) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the terminal's settings");
    terminal->raw = terminal->usual;
    cfmakeraw(&terminal->raw);
    if (!gb_broker_fork(kept, &terminal->guard, &terminal->channel, err))
        return false;
    if (terminal->guard == 0) {
        gb_wait_fd(terminal->channel, POLLIN, GB_NEVER);
        restore(terminal, kept);
        _exit(EXIT_SUCCESS);
    }
    return true;
}

void gb_terminal_make_raw(const gb_terminal *terminal)
{
    if (terminal->guard)
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal->raw);
}

void gb_terminal_restore(const gb_terminal *terminal)
{
    if (terminal->guard)
        restore(terminal, STDIN_FILENO);
}

void gb_terminal_close(gb_terminal *terminal)
{
    if (!terminal->guard)
        return;
    gb_terminal_restore(terminal);
    gb_close(&terminal->channel);
    TEMP_FAILURE_RETRY(waitpid(terminal->guard, NULL, 0));
    terminal->guard = 0;
}
