/* glovebox-keeper: the one process on the host that reads what a sandbox wrote.
 *
 * There is one for each sandbox. It has a host user of its own, no network, no other process in
 * sight, the volume as its root directory and a system call filter. It trusts the executor, checks
 * what clients send, and treats the guest and the volume as hostile.
 *
 *   loop.c                               one loop, over all that follows but the threads
 *   commands.c, requests.c, attach.c     a session: what one client's connection is doing
 *   results.c                            what a session ends with, until it is delivered
 *   supervisor.c, table.c, process.c     the processes, which outlive any connection
 *   guest.c, gauge.c, grants.c           the guest, its use of the host, and its proxy
 *   pause.c, saved.c                     holding still for a snapshot, and the processes in one
 *   scanner.c, files.c, writes.c         threads: for hashing, and for each file operation
 *   trees.c                              a thread for an uploaded tree */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/unix.h"
#include "keeper/confine.h"
#include "keeper/executor.h"
#include "keeper/files.h"
#include "keeper/loop.h"
#include "keeper/pause.h"
#include "keeper/session.h"
#include "keeper/writes.h"
#include "workspace/volume.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_OPERATIONS_MAX 256

/* For kills, and for slow clients to take their results. The executor allows a little more. */
#define ENDING_MS 3000

typedef struct file_job {
    gb_keeper *keeper;
    int connection;
} file_job;

static atomic_int file_operations;

static void *run_file_job(void *argument)
{
    GB_AUTO_FREE file_job *job = argument;
    gb_serve_files(job->keeper->scanner.volume, &job->keeper->supervisor, job->connection);
    file_operations--;
    return NULL;
}

static void admit_file_operation(gb_keeper *keeper, int connection)
{
    file_job *job = gb_alloc(sizeof *job);
    *job = (file_job){keeper, connection};
    pthread_t thread;
    if (file_operations++ < FILE_OPERATIONS_MAX &&
        pthread_create(&thread, NULL, run_file_job, job) == 0) {
        pthread_detach(thread);
        return;
    }
    file_operations--;
    free(job);
    gb_turn_away(connection, GB_EXECUTION_UNAVAILABLE,
                 "too many files of this workspace are open: try again");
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

static bool take_message(gb_keeper *keeper, gb_error *err)
{
    gb_monitor_message message;
    GB_AUTO_CLOSE int fd = -1;
    if (gb_receive_message(GB_KEEPER_MESSAGES_FD, &message, sizeof message, &fd) != sizeof message)
        return GB_FAIL(err, GB_INTERNAL, "the executor has gone");
    if (message.kind == GB_MESSAGE_BIND)
        return bind_to_run(keeper, fd, err);
    if (message.kind == GB_MESSAGE_END) {
        keeper->evicted = message.evicted;
        gb_supervisor_end(&keeper->supervisor, message.reason);
    } else if (message.kind == GB_MESSAGE_PAUSE) {
        gb_keeper_pause(keeper, fd);
    } else if (fd >= 0 && message.kind == GB_MESSAGE_FILES) {
        admit_file_operation(keeper, gb_take_fd(&fd));
    } else if (fd >= 0) {
        gb_loop_admit(keeper, message.kind, gb_take_fd(&fd));
    }
    return true;
}

static bool serve(gb_keeper *keeper, gb_error *err)
{
    const gb_guest *guest = &keeper->supervisor.guest;
    if (keeper->setup.restored && !gb_keeper_take_restored(keeper, err))
        return false;
    gb_supervisor_prepare(&keeper->supervisor);
    /* After a message, its session runs before anything is waited for. */
    for (bool has_message = false; !keeper->supervisor.ended_by;) {
        has_message = gb_loop_pass(keeper, GB_KEEPER_MESSAGES_FD, has_message ? 0 : GB_NEVER);
        if (has_message && !take_message(keeper, err))
            return false;
        if (guest->failed_boots && !guest->filled)
            return GB_FAIL(err, GB_INTERNAL, "the guest did not boot");
    }
    int64_t deadline = gb_now_ms() + ENDING_MS;
    for (int64_t until = 0; keeper->sessions && gb_now_ms() < deadline; until = deadline)
        gb_loop_pass(keeper, -1, until);
    return true;
}

static bool prepare(gb_keeper *keeper, gb_error *err)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    if (gb_receive_message(GB_KEEPER_MESSAGES_FD, &keeper->setup, sizeof keeper->setup, NULL) !=
        sizeof keeper->setup)
        return GB_FAIL(err, GB_INTERNAL, "only glovebox-execd starts this program");
    if (!gb_keeper_confine(keeper->setup.root, err))
        return false;
    gb_volume_setup volume = {
        .root = open(GB_VOLUME_WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
        .staging = open(GB_VOLUME_STAGING, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
        .events = GB_KEEPER_EVENTS_FD,
        .workspace_bytes = keeper->setup.limits.workspace_bytes,
        .inodes_max = keeper->setup.limits.inodes_max,
    };
    if (volume.root < 0 || volume.staging < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the workspace");
    gb_workspace *workspace = gb_volume_open(&volume);
    gb_supervisor_init(&keeper->supervisor, &keeper->setup, &keeper->bound.spec, workspace);
    return (gb_scanner_init(&keeper->scanner, workspace, keeper->setup.files_changed_max) &&
            gb_writes_through_guest(keeper)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot connect the keeper's threads");
}

/* It leaves by _exit, since other threads may be in the middle of a file. */
int main(void)
{
    static gb_keeper keeper;
    gb_error err;
    bool served = prepare(&keeper, &err) && serve(&keeper, &err);
    if (!served)
        gb_tell_executor("stopping", err.message);
    _exit(!served);
}
