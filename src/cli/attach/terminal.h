/* The user's terminal, while a process in a sandbox has the use of it. */
#ifndef GB_CLI_ATTACH_TERMINAL_H
#define GB_CLI_ATTACH_TERMINAL_H

#include <glovebox/error.h>
#include <sys/ioctl.h>
#include <sys/types.h>
#include <termios.h>

typedef struct gb_terminal {
    struct termios usual, raw;
    pid_t guard; /* 0 unless it is open */
    int channel;
} gb_terminal;

/* That of the first standard descriptor that is a terminal, or else 80 by 24. */
struct winsize gb_terminal_measure(void);

/* Notes the settings of stdin, and starts a process that restores them if this one is killed. Call
 * it while there is no other thread. */
bool gb_terminal_open(gb_terminal *terminal, gb_error *err);

/* These do nothing unless it is open. The last restores it too. */
void gb_terminal_make_raw(const gb_terminal *terminal);
void gb_terminal_restore(const gb_terminal *terminal);
void gb_terminal_close(gb_terminal *terminal);

#endif
