#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/unix.h"
#include "keeper/keeper.h"
#include "workspace/volume.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define WAITING_MAX 256
#define FILE_OPERATIONS_MAX 256

typedef struct file_job {
    gb_keeper *keeper;
    int connection;
} file_job;

static void *run_file_job(void *argument)
{
    GB_AUTO_FREE file_job *job = argument;
    gb_serve_files(job->keeper, job->connection);
    job->keeper->file_operations--;
    return NULL;
}

static void admit_file_operation(gb_keeper *keeper, int connection)
{
    file_job *job = gb_alloc(sizeof *job);
    *job = (file_job){keeper, connection};
    pthread_t thread;
    if (keeper->file_operations++ < FILE_OPERATIONS_MAX &&
        pthread_create(&thread, NULL, run_file_job, job) == 0) {
        pthread_detach(thread);
        return;
    }
    keeper->file_operations--;
    free(job);
    gb_turn_away(connection, GB_EXECUTION_UNAVAILABLE,
                 "too many files of this workspace are open: try again");
}

static void admit_command(gb_keeper *keeper, int connection)
{
    if (keeper->waiting++ < WAITING_MAX &&
        gb_write_all(keeper->queue[1], &connection, sizeof connection))
        return;
    keeper->waiting--;
    gb_turn_away(connection, GB_EXECUTION_UNAVAILABLE,
                 "too many commands wait for this sandbox: try again");
}

static bool bind_to_run(gb_keeper *keeper, int file, gb_error *err)
{
    struct stat status;
    if (fstat(file, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the spec");
    GB_AUTO_FREE char *text = gb_alloc((size_t)status.st_size);
    ssize_t size = pread(file, text, (size_t)status.st_size, 0);
    json_auto_t *message = NULL;
    return gb_json_parse(text, (size_t)GB_MAX(size, 0), &message, err) &&
           gb_spec_decode(message, &keeper->bound, err);
}

/* Returns once the executor has ended the sandbox. */
static bool take_notices(gb_keeper *keeper, gb_error *err)
{
    for (;;) {
        gb_notice notice;
        GB_AUTO_CLOSE int fd = -1;
        if (gb_receive_message(GB_KEEPER_NOTICES_FD, &notice, sizeof notice, &fd) != sizeof notice)
            return GB_FAIL(err, GB_INTERNAL, "the executor has gone");
        if (notice.kind == GB_NOTICE_BIND && !bind_to_run(keeper, fd, err))
            return false;
        if (notice.kind == GB_NOTICE_EXECUTE && fd >= 0)
            admit_command(keeper, gb_take_fd(&fd));
        if (notice.kind == GB_NOTICE_FILES && fd >= 0)
            admit_file_operation(keeper, gb_take_fd(&fd));
        if (notice.kind == GB_NOTICE_END) {
            keeper->evicted = notice.evicted;
            keeper->end_reason = notice.reason;
            gb_cancel_fire(keeper->ending);
            return true;
        }
    }
}

static bool prepare(gb_keeper *keeper, gb_error *err)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    if (gb_receive_message(GB_KEEPER_NOTICES_FD, &keeper->setup, sizeof keeper->setup, NULL) !=
        sizeof keeper->setup)
        return GB_FAIL(err, GB_INTERNAL, "only glovebox-execd starts this program");
    if (!gb_keeper_confine(err) || !gb_cancel_new(&keeper->ending, err))
        return false;
    gb_volume_setup volume = {
        .root = open(GB_VOLUME_WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
        .staging = open(GB_VOLUME_STAGING, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
        .events = GB_KEEPER_EVENTS_FD,
        .workspace_bytes = keeper->setup.limits.workspace_bytes,
        .inodes_max = keeper->setup.limits.inodes_max,
    };
    if (volume.root < 0 || volume.staging < 0 || pipe2(keeper->queue, O_CLOEXEC | O_NONBLOCK) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the workspace");
    keeper->volume = gb_volume_open(&volume);
    return true;
}

static void *run_commands(void *keeper)
{
    gb_run_commands(keeper);
    _exit(0);
}

/* It leaves by _exit, since other threads may be in the middle of a file. */
int main(void)
{
    gb_keeper keeper = {0};
    gb_error err = {.message = "cannot start a thread"};
    pthread_t commands;
    if (prepare(&keeper, &err) && pthread_create(&commands, NULL, run_commands, &keeper) == 0 &&
        take_notices(&keeper, &err))
        pthread_join(commands, NULL);
    GB_LOG(GB_ERROR, "keeper.failed", GB_TEXT("tenant", keeper.bound.spec.tenant_id),
           GB_TEXT("run", keeper.bound.spec.run_id), GB_TEXT("message", err.message));
    _exit(1);
}
