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

/* Fails unless the disk under state_dir can take so much more, and keep its reserve. */
bool gb_task_check_room(const gb_host *host, uint64_t bytes, gb_error *err);

/* Waits for `fd` to be readable. It fails at the deadline, once the sandbox is to end, and if
 * unpacking would fill the host's disk, at the cost of other sandboxes. */
bool gb_task_await(gb_sandbox *sandbox, int fd, int64_t deadline, gb_error *err);

/* `fds` becomes the spawn's, with the standard error set here. Any exit status is a success. */
bool gb_task_run(gb_sandbox *sandbox, gb_spawn spawn, int *fds, int64_t deadline,
                 gb_task_outcome *outcome, gb_error *err);

#endif
