/* Running a short-lived, unprivileged program that works on one sandbox: the packer, or a runtime's
 * tool. The sandbox's own thread waits for it, and kills it as soon as the sandbox is to end. */
#ifndef GB_EXECD_TASK_H
#define GB_EXECD_TASK_H

#include "execd/sandbox.h"
#include "wire/snapshots.h"

/* What it said is passed on and never interpreted. It is one line of printable ASCII. */
typedef struct gb_task_outcome {
    int status;
    char words[GB_REASON_SIZE - 64];
} gb_task_outcome;

/* Waits for `fd` to be readable. It fails at the deadline, and once the sandbox is to end. */
bool gb_task_await(gb_sandbox *sandbox, int fd, int64_t deadline, gb_error *err);

/* `fds` becomes the spawn's, with the standard error set here. Any exit status is a success. */
bool gb_task_run(gb_sandbox *sandbox, gb_spawn spawn, int *fds, int64_t deadline,
                 gb_task_outcome *outcome, gb_error *err);

#endif
