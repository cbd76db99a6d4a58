#include "cli/broker.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/unix.h"
#include "cli/privilege.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct gb_broker {
    gb_broker_job job;
    pid_t pid; /* 0 if calls are served in this process */
    int channel;
    pthread_mutex_t mutex;
};

static bool close_others(int channel, int kept)
{
    unsigned first = STDERR_FILENO + 1;
    const int spared[] = {GB_MIN(channel, kept), GB_MAX(channel, kept)};
    for (size_t i = 0; i < GB_COUNT(spared); i++) {
        if (spared[i] > (int)first && close_range(first, (unsigned)spared[i] - 1, 0) != 0)
            return false;
        first = GB_MAX(first, (unsigned)(spared[i] + 1));
    }
    if (close_range(first, ~0U, 0) != 0)
        return false;
    GB_AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    return nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 && dup2(nothing, STDOUT_FILENO) >= 0;
}

bool gb_broker_fork(int kept, pid_t *pid, int *channel, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a broker");
    GB_AUTO_CLOSE int ours = ends[0];
    GB_AUTO_CLOSE int theirs = ends[1];
    pid_t child = fork();
    if (child < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a broker");
    if (child == 0) {
        sigset_t stopping;
        sigemptyset(&stopping);
        for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGPIPE, 0}; *number;)
            sigaddset(&stopping, *number++);
        gb_close(&ours);
        if (sigprocmask(SIG_BLOCK, &stopping, NULL) != 0 || setsid() < 0 ||
            !close_others(theirs, kept))
            _exit(EXIT_FAILURE);
    }
    *pid = child;
    *channel = gb_take_fd(child ? &ours : &theirs);
    return true;
}

bool gb_broker_report(int channel, const gb_error *failure, int fd)
{
    return gb_send_message(channel, failure ? failure : &(gb_error){0}, sizeof *failure, fd, 0);
}

static bool fail_gone(gb_error *err)
{
    return GB_FAIL(err, GB_INTERNAL, "a broker process of this command has gone");
}

bool gb_broker_await(int channel, int *fd, gb_error *err)
{
    gb_error outcome;
    if (gb_receive_message(channel, &outcome, sizeof outcome, fd) != sizeof outcome)
        return fail_gone(err);
    return outcome.status == GB_OK ||
           GB_FAIL(err, outcome.status, "%.*s", (int)sizeof outcome.message - 1, outcome.message);
}

static void serve(const gb_broker_job *job, int channel)
{
    gb_error err = {0};
    bool going = !job->directory || gb_confine_to_directory(*job->directory, &err);
    going = gb_broker_report(channel, going ? NULL : &err, -1) && going;
    GB_AUTO_FREE void *message = gb_alloc(job->message_size);
    while (going && gb_receive_message(channel, message, job->message_size, NULL) ==
                        (ssize_t)job->message_size) {
        GB_AUTO_CLOSE int fd = -1;
        going = job->serve(job->context, message, &fd, &err)
                    ? gb_broker_report(channel, NULL, fd) &&
                          gb_send_message(channel, message, job->message_size, -1, 0)
                    : gb_broker_report(channel, &err, -1);
    }
}

bool gb_broker_start(const gb_broker_job *job, gb_broker **broker, gb_error *err)
{
    GB_AUTO(gb_broker) *made = gb_alloc(sizeof *made);
    *made = (gb_broker){*job, .channel = -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (gb_is_privileged()) {
        if (!gb_broker_fork(job->directory ? *job->directory : -1, &made->pid, &made->channel, err))
            return false;
        if (made->pid == 0) {
            serve(job, made->channel);
            _exit(EXIT_SUCCESS);
        }
        if (!gb_broker_await(made->channel, NULL, err))
            return false;
    }
    *broker = GB_TAKE(made);
    return true;
}

static bool exchange(gb_broker *broker, void *message, int *fd, gb_error *err)
{
    size_t size = broker->job.message_size;
    GB_LOCKED(&broker->mutex);
    if (!gb_send_message(broker->channel, message, size, -1, 0))
        return fail_gone(err);
    return gb_broker_await(broker->channel, fd, err) &&
           (gb_receive_message(broker->channel, message, size, NULL) == (ssize_t)size ||
            fail_gone(err));
}

bool gb_broker_call(gb_broker *broker, void *message, int *fd, gb_error *err)
{
    GB_AUTO_CLOSE int given = -1;
    if (!(broker->pid ? exchange(broker, message, &given, err)
                      : broker->job.serve(broker->job.context, message, &given, err)))
        return false;
    if (fd)
        *fd = gb_take_fd(&given);
    return true;
}

void gb_broker_free(gb_broker *broker)
{
    if (!broker)
        return;
    gb_close(&broker->channel);
    if (broker->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(broker->pid, NULL, 0));
    free(broker);
}
