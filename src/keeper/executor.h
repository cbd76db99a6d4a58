/* The keeper's two ways to speak to the executor. */
#ifndef GB_KEEPER_EXECUTOR_H
#define GB_KEEPER_EXECUTOR_H

#include "wire/monitor.h"

/* `fd`, if not NULL, gets the descriptor that comes with the answer. If the executor has gone there
 * is nothing left to keep, and the process exits. */
void gb_ask_executor(gb_monitor_request request, int *fd);

/* One line for the log. */
void gb_tell_executor(const char *subject, const char *text);

#endif
