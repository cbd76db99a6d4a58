/* A broker does one small job for a client that has given up root, such as opening the server's
 * socket. It is a child process, forked while the client is still root and has no thread, and it
 * ends when the client does. It must not trust a request. For a client that is not privileged
 * there is no process, and a call is a plain call.
 *
 * The client stays the process that the user started, so it keeps the terminal, the signals and
 * the exit code. */
#ifndef GB_CLI_BROKER_H
#define GB_CLI_BROKER_H

#include "base/memory.h"

#include <glovebox/error.h>
#include <sys/types.h>

typedef struct gb_broker gb_broker;

typedef struct gb_broker_job {
    /* `message` is the request, and becomes the reply. `fd` may get a descriptor to hand over. */
    bool (*serve)(void *context, void *message, int *fd, gb_error *err);
    void *context; /* the process has it as it was at the start */
    size_t message_size;
    /* A broker that is given names has a directory, to which it is confined, and is not root. */
    const int *directory;
} gb_broker_job;

bool gb_broker_start(const gb_broker_job *job, gb_broker **broker, gb_error *err);

/* Any thread may call it. `fd` is NULL if no descriptor is wanted. */
bool gb_broker_call(gb_broker *broker, void *message, int *fd, gb_error *err);

void gb_broker_free(gb_broker *broker);
GB_DEFINE_AUTO(gb_broker)

/* Forks, and gives each side its end of a channel. The child, whose `pid` is 0, is deaf to the
 * signals that stop a client. It holds only the channel, `kept` (or -1) and stderr. */
bool gb_broker_fork(int kept, pid_t *pid, int *channel, gb_error *err);

/* The outcome of a step, with a descriptor unless `fd` is negative. `failure` is NULL for none. */
bool gb_broker_report(int channel, const gb_error *failure, int fd);
bool gb_broker_await(int channel, int *fd, gb_error *err);

#endif
