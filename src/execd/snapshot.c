#include "execd/snapshot.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/text.h"
#include "execd/footprint.h"
#include "execd/pause.h"
#include "execd/task.h"
#include "wire/channel.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define TABLE_FILE GB_SCRATCH_DIRECTORY "/processes"

bool gb_snapshot_new_file(const gb_host *host, int *file, gb_error *err)
{
    char name[GB_ID_SIZE];
    gb_new_id(name);
    *file = openat(host->state, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (*file >= 0 && unlinkat(host->state, name, 0) == 0) ||
           GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot make a file in state_dir");
}

/* Once all that is cached has been written, a volume is unchanged for as long as its device counts
 * no further write. That holds for writes through a mapping too, which raise no event. */
static bool mark_files(const gb_sandbox *sandbox, char mark[GB_MARK_SIZE], gb_error *err)
{
    GB_AUTO_CLOSE int top = openat(sandbox->disk.mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = true; /* twice, since the end of a write can leave ext4's own records unwritten */
    for (int pass = 0; pass < 2; pass++)
        synced = synced && syncfs(top) == 0;
    if (!synced || gb_footprint_lost_writes(sandbox))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the disk under the executor's state_dir did not take the sandbox's writes");
    *mark = '\0';
    uint64_t written = gb_footprint_written_kib(sandbox);
    if (written)
        snprintf(mark, GB_MARK_SIZE, "%s:%" PRIu64 ":", sandbox->id, written);
    return true;
}

static void mark_memory(const gb_sandbox *sandbox, char mark[GB_MARK_SIZE])
{
    size_t length = strlen(mark);
    if (length)
        snprintf(mark + length, GB_MARK_SIZE - length, "%" PRIu64, sandbox->memory_generation);
}

static bool make_scratch(gb_sandbox *sandbox, gb_error *err)
{
    return gb_scratch_volume_new(sandbox->host, &sandbox->limits, sandbox->identity.runtime,
                                 &sandbox->scratch, err);
}

static bool describe_origin(const gb_sandbox *sandbox, gb_packer_task *task, gb_error *err)
{
    GB_SET_STRING(task->origin.image, sandbox->digest);
    task->origin.root = sandbox->root;
    task->origin.channel = GB_CHANNEL_VERSION;
    return !task->memory || sandbox->host->mechanism->memory->identify(&task->origin, err);
}

static bool run_packer(gb_sandbox *sandbox, gb_packer_task task, int stream,
                       gb_task_outcome *outcome, gb_error *err)
{
    GB_AUTO_FREE char *ids = gb_identity_guest_map(&sandbox->identity);
    GB_AUTO_CLOSE int image = -1;
    if (!describe_origin(sandbox, &task, err) ||
        (sandbox->root && !task.unpack &&
         !gb_image_mounts_open(&sandbox->host->image_mounts, sandbox->image, ids, -1, &image, err)))
        return false;
    GB_AUTO_CLOSE int input = memfd_create("task", MFD_CLOEXEC);
    GB_AUTO_CLOSE int memory =
        task.memory && sandbox->scratch
            ? openat(sandbox->scratch->disk.mount, GB_SCRATCH_DIRECTORY, O_PATH | O_CLOEXEC)
            : -1;
    /* The copies of one capture share its file, so none may write to it. */
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", stream);
    GB_AUTO_CLOSE int file = open(path, (task.unpack ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
    if (file < 0 || !gb_write_all(input, &task, sizeof task))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare the packer");
    int fds[GB_PACKER_FD_COUNT] = {input, -1,    -1, file, sandbox->disk.mount, sandbox->root_mount,
                                   image, memory};
    gb_spawn packer = {
        .argv = (const char *[]){"glovebox-packer", sandbox->id, NULL},
        .program = &sandbox->host->programs[GB_PROGRAM_PACKER],
        .fd_count = GB_COUNT(fds),
        .namespaces = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC,
        .id_map = ids,
    };
    if (!gb_task_run(sandbox, packer, fds, GB_NEVER, outcome, err))
        return false;
    switch (outcome->status) {
    case GB_PACKER_DONE:
    case GB_PACKER_WITHOUT_MEMORY:
        return true;
    case GB_PACKER_REJECTED:
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "%s", outcome->words);
    case GB_PACKER_TOO_LARGE:
        return GB_FAIL(err, GB_QUOTA_EXCEEDED, "%s", outcome->words);
    case GB_PACKER_NO_ROOM:
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "%s", outcome->words);
    default:
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the packer ended with status %d: %s",
                       outcome->status, outcome->words);
    }
}

/* Notes why there is no memory, and fails if it is required. */
static bool do_without_memory(gb_memory_wish wish, const char *verb, const char *reason,
                              char why[GB_REASON_SIZE], gb_error *err)
{
    gb_set_string(why, GB_REASON_SIZE, reason);
    return wish != GB_MEMORY_REQUIRED ||
           GB_FAIL(err, GB_EXECUTION_REJECTED, "the sandbox's memory cannot be %s: %s", verb, why);
}

/* The same after a failed attempt. What is no fault of the memory itself keeps its own status. */
static bool survive_failure(gb_memory_wish wish, const char *verb, char why[GB_REASON_SIZE],
                            gb_error *err)
{
    return err->status != GB_WORKSPACE_LOST &&
           (err->status != GB_EXECUTION_UNAVAILABLE || wish != GB_MEMORY_REQUIRED) &&
           do_without_memory(wish, verb, err->message, why, err);
}

static bool check_mechanism(const gb_sandbox *sandbox, gb_memory_wish wish, const char *verb,
                            char why[GB_REASON_SIZE], gb_error *err)
{
    GB_AUTO_FREE char *reason = gb_format("the mechanism %s has no snapshots of memory",
                                          gb_mechanism_names[sandbox->host->config->mechanism]);
    return !wish || sandbox->host->mechanism->memory ||
           do_without_memory(wish, verb, reason, why, err);
}

static bool store_table(const gb_sandbox *sandbox, int table, gb_error *err)
{
    uid_t owner = sandbox->identity.runtime;
    GB_AUTO_CLOSE int file = openat(sandbox->scratch->disk.mount, TABLE_FILE,
                                    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t copied = -1;
    for (off_t at = 0; file >= 0 && (copied = sendfile(file, table, &at, 1 << 30)) > 0;)
        continue;
    return (copied == 0 && fchown(file, owner, owner) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot store the table of processes");
}

static bool save_memory(gb_sandbox *sandbox, int table, gb_error *err)
{
    if (sandbox->paused == GB_MONITOR_PAUSED)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the sandbox is too busy to hold still, or does not run");
    sandbox->runtime_paused =
        gb_task_check_room(sandbox->host, gb_footprint_memory(sandbox), err) &&
        make_scratch(sandbox, err) && store_table(sandbox, table, err);
    return sandbox->runtime_paused && sandbox->host->mechanism->memory->save(sandbox, err);
}

static bool take_paused(gb_sandbox *sandbox, const gb_capture_options *options, int table,
                        int stream, gb_capture_info *info, gb_error *err)
{
    sandbox->memory_generation += table >= 0 && sandbox->paused != GB_MONITOR_PAUSED_UNCHANGED;
    if (table >= 0 && *info->mark) {
        mark_memory(sandbox, info->mark);
        info->memory = info->unchanged = strcmp(info->mark, options->unchanged_since) == 0;
        if (info->unchanged)
            return true;
    }
    info->memory = table >= 0 && save_memory(sandbox, table, err);
    if (table >= 0 && !info->memory &&
        !survive_failure(options->memory, "saved", info->why_no_memory, err))
        return false;
    if (!gb_sandbox_stop(sandbox, err) ||
        (!options->for_copies && !mark_files(sandbox, info->mark, err)))
        return false;
    if (info->memory)
        mark_memory(sandbox, info->mark);
    gb_packer_task task = {.memory = info->memory,
                           .fast = options->for_copies,
                           .max_bytes = options->max_bytes ? options->max_bytes : UINT64_MAX,
                           .min_free_bytes = sandbox->host->config->min_free_disk_bytes};
    gb_task_outcome outcome;
    if (run_packer(sandbox, task, stream, &outcome, err))
        return true;
    if (!info->memory || options->memory == GB_MEMORY_REQUIRED || err->status != GB_QUOTA_EXCEEDED)
        return false;
    info->memory = task.memory = false;
    GB_SET_STRING(info->why_no_memory, "with its memory the snapshot would be too large");
    if (*info->mark)
        strrchr(info->mark, ':')[1] = '\0';
    return ftruncate(stream, 0) == 0 && run_packer(sandbox, task, stream, &outcome, err);
}

bool gb_snapshot_capture(gb_sandbox *sandbox, const gb_capture_options *options, int stream,
                         gb_capture_info *info, gb_error *err)
{
    const gb_memory_methods *methods = options->memory ? sandbox->host->mechanism->memory : NULL;
    /* This first mark also does most of the writing before anything is stopped. */
    if (!check_mechanism(sandbox, options->memory, "saved", info->why_no_memory, err) ||
        (!options->for_copies && !mark_files(sandbox, info->mark, err)))
        return false;
    info->unchanged =
        !methods && *info->mark && gb_starts_with(options->unchanged_since, info->mark);
    if (info->unchanged)
        return true;
    GB_AUTO_CLOSE int table = methods ? memfd_create("processes", MFD_CLOEXEC) : -1;
    if (methods && table < 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot make a file");
    bool taken = gb_sandbox_pause(sandbox, table, err) &&
                 take_paused(sandbox, options, table, stream, info, err);
    struct stat file;
    info->byte_count = fstat(stream, &file) == 0 ? (uint64_t)file.st_size : 0;
    return taken;
}

static bool unpack(gb_sandbox *sandbox, gb_error *err)
{
    gb_restore *restore = &sandbox->restore;
    gb_restore_info *info = &restore->info;
    gb_packer_task task = {.unpack = true,
                           .memory = restore->wish && sandbox->host->mechanism->memory,
                           .has_memory = sandbox->scratch != NULL};
    gb_task_outcome outcome;
    if (!check_mechanism(sandbox, restore->wish, "restored", info->why_no_memory, err) ||
        (task.memory && !task.has_memory && !make_scratch(sandbox, err)) ||
        !run_packer(sandbox, task, restore->stream, &outcome, err) ||
        !gb_task_check_room(sandbox->host, gb_footprint_unwritten(sandbox), err))
        return false;
    gb_close(&restore->stream);
    info->memory = task.memory && outcome.status == GB_PACKER_DONE;
    return (info->memory || !task.memory ||
            do_without_memory(restore->wish, "restored", outcome.words, info->why_no_memory,
                              err)) &&
           (restore->is_copy || mark_files(sandbox, info->mark, err));
}

/* Memory that does not load, and is not required, gives way to an ordinary boot. */
static bool load_memory(gb_sandbox *sandbox, gb_error *err)
{
    gb_restore *restore = &sandbox->restore;
    restore->info.memory = sandbox->host->mechanism->memory->load(sandbox, err);
    return restore->info.memory ||
           (survive_failure(restore->wish, "restored", restore->info.why_no_memory, err) &&
            gb_sandbox_boot(sandbox, err));
}

static bool tell_keeper(gb_sandbox *sandbox, gb_error *err)
{
    bool has_memory = sandbox->restore.info.memory;
    GB_AUTO_CLOSE int table = has_memory ? openat(sandbox->scratch->disk.mount, TABLE_FILE,
                                                  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                                         : -1;
    if (has_memory && table < 0)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the snapshot is damaged: it has no table of processes");
    return gb_sandbox_notify(sandbox, (gb_monitor_message){.kind = GB_MESSAGE_RESTORED}, table) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to the keeper");
}

/* Where it is known how the runtime must start, it does so while the files are unpacked. A root is
 * not changed under a runtime that is setting up its mounts. */
bool gb_snapshot_build(gb_sandbox *sandbox, gb_error *err)
{
    gb_restore *restore = &sandbox->restore;
    sandbox->scratch = GB_TAKE(restore->memory);
    bool expects_memory = restore->info.memory = sandbox->scratch != NULL;
    bool boots_early = !sandbox->root && (expects_memory || !restore->wish);
    if (!gb_sandbox_prepare(sandbox, err) || (boots_early && !gb_sandbox_boot(sandbox, err)) ||
        !unpack(sandbox, err))
        return false;
    return ((boots_early && restore->info.memory == expects_memory) ||
            gb_sandbox_boot(sandbox, err)) &&
           gb_sandbox_start_keeper(sandbox, true, err) &&
           (!restore->info.memory || load_memory(sandbox, err)) && tell_keeper(sandbox, err);
}
