/* Signals as descriptors, for programs that have something to clean up. Take them before starting
 * a thread. */
#ifndef GB_BASE_SIGNALS_H
#define GB_BASE_SIGNALS_H

#include <glovebox/error.h>

/* Blocks the signals in `numbers`, which ends in 0, and gives a descriptor that is readable while
 * one of them is pending. SIGPIPE is ignored from then on. */
bool gb_signals_take(const int *numbers, int *fd, gb_error *err);

/* Consumes a pending signal and returns it, or 0 if there is none. */
int gb_signals_next(int fd);

#endif
