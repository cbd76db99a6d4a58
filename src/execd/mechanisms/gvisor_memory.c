/* Saving and loading a gVisor kernel's memory. Each call of runsc here talks to a kernel that has
 * run a user's code, so it runs under that sandbox's id, in its anchor's namespaces. */
#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "execd/mechanisms/gvisor.h"
#include "execd/task.h"
#include "process/tool.h"
#include "wire/anchor.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define SCRATCH GB_GVISOR_STAGE "/" GB_GVISOR_SCRATCH
#define IMAGE_PATH "--image-path=" SCRATCH "/" GB_SCRATCH_DIRECTORY
#define SLOWEST_BYTES_PER_MS (10 * 1024)
#define TOOL_TIMEOUT_MS 60000
#define RUNSC_FAILED 128 /* its exit status for every error that it reports */

/* Since 2025 runsc refuses to restore under other host ids, unless this tells it not to compare. */
#define VALIDATION_FLAG "-restore-spec-validation"

typedef struct runsc_facts {
    struct stat file;
    char sha256[GB_SHA256_SIZE];
    bool validates;
} runsc_facts;

/* Remembered for as long as the file stays the same. */
static bool examine_runsc(runsc_facts *facts, gb_error *err)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static runsc_facts known;
    GB_AUTO_STRINGS command = {0};
    if (!gb_gvisor_command(&command, err))
        return false;
    GB_AUTO_CLOSE int file = open(command.items[0], O_RDONLY | O_CLOEXEC);
    if (fstat(file, &facts->file) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open runsc");
    GB_LOCKED(&mutex);
    if (facts->file.st_ino != known.file.st_ino || facts->file.st_ctime != known.file.st_ctime) {
        GB_AUTO_BUFFER flags = {0};
        gb_host_tool list = {(const char *[]){"runsc", "flags", NULL}, &flags, .with_stderr = true};
        if (!gb_sha256_fd(file, UINT64_MAX, facts->sha256, NULL))
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read runsc");
        if (!gb_host_tool_run(&list, err))
            return false;
        facts->validates = flags.length && strstr(flags.data, VALIDATION_FLAG);
        known = *facts;
    }
    *facts = known;
    return true;
}

/* The line that lists the first processor's features, on x86-64 and on arm64. */
static bool hash_processor(char sha256[GB_SHA256_SIZE], gb_error *err)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    GB_AUTO_FREE char *line = NULL;
    bool found = false;
    for (size_t size = 0; file && !found && getline(&line, &size, file) > 0;)
        found = strncmp(line, "flags", 5) == 0 || strncmp(line, "Features", 8) == 0;
    if (file)
        fclose(file);
    if (found)
        gb_sha256(line, strlen(line), sha256);
    return found || GB_FAIL(err, GB_INTERNAL, "cannot read the processor's features");
}

static bool identify(gb_snapshot_origin *origin, gb_error *err)
{
    runsc_facts runsc;
    return examine_runsc(&runsc, err) && GB_SET_STRING(origin->runtime, runsc.sha256) &&
           hash_processor(origin->processor, err);
}

bool gb_gvisor_add_create(gb_strings *command, gb_error *err)
{
    runsc_facts runsc;
    if (!examine_runsc(&runsc, err))
        return false;
    if (runsc.validates)
        gb_strings_add(command, VALIDATION_FLAG "=ignore");
    gb_strings_add(command, "create");
    return true;
}

/* Whether runsc never heard the kernel's answer, which only its words tell from a refusal. */
static bool was_cut_off(const gb_task_outcome *outcome)
{
    return outcome->status != RUNSC_FAILED || strstr(outcome->words, "in state stopped") ||
           strstr(outcome->words, "connecting to control server") ||
           strstr(outcome->words, "urpc method");
}

/* `words` end in NULL, and start with runsc's verb. */
static bool call(gb_sandbox *sandbox, const char *const *words, const char *advice, gb_error *err)
{
    GB_AUTO_STRINGS argv = {0};
    GB_AUTO_CLOSE int scratch = -1;
    gb_strings_add(&argv, "glovebox-anchor");
    gb_strings_add(&argv, GB_JOIN_OPTION);
    gb_strings_adopt(&argv, gb_format("%u", sandbox->identity.runtime));
    gb_strings_add(&argv, GB_GVISOR_STATE);
    gb_strings_add(&argv, SCRATCH);
    if (!gb_gvisor_command(&argv, err) || !gb_disk_mount(&sandbox->scratch->disk, &scratch, err))
        return false;
    for (const char *const *word = words; *word; word++)
        gb_strings_add(&argv, *word);
    gb_strings_add(&argv, sandbox->id);

    int fds[GB_JOIN_CGROUPS_FD + GB_HIERARCHIES_MAX] = {-1, -1, [GB_JOIN_MOUNT_FD] = scratch};
    memcpy(fds + GB_JOIN_NAMESPACES_FD, sandbox->anchor.namespaces,
           sizeof sandbox->anchor.namespaces);
    gb_spawn spawn = {.argv = gb_strings_vector(&argv),
                      .program = &sandbox->host->programs[GB_PROGRAM_ANCHOR],
                      .fd_count = GB_JOIN_CGROUPS_FD};
    bool ready = true;
    for (size_t i = 0; i < sandbox->cgroup.directories.count; i++)
        ready &= (fds[spawn.fd_count++] = gb_cgroup_open_entrance(&sandbox->cgroup, i)) >= 0;
    int64_t deadline = gb_now_ms() + TOOL_TIMEOUT_MS +
                       (int64_t)(sandbox->limits.memory_bytes / SLOWEST_BYTES_PER_MS);
    uint64_t oom_kills = gb_cgroup_read_counter(&sandbox->cgroup, GB_COUNTER_OOM_KILLS);
    gb_task_outcome outcome;
    bool ran = ready ? gb_task_run(sandbox, spawn, fds, deadline, &outcome, err)
                     : GB_FAIL(err, GB_INTERNAL, "cannot open the sandbox's cgroup");
    while (spawn.fd_count > GB_JOIN_CGROUPS_FD)
        gb_close(&fds[--spawn.fd_count]);
    if (!ran || outcome.status == 0)
        return ran;
    if (gb_cgroup_read_counter(&sandbox->cgroup, GB_COUNTER_OOM_KILLS) > oom_kills)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "runsc %s needed more than memory_bytes",
                       words[0]);
    if (was_cut_off(&outcome))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "runsc %s lost the sandbox's kernel, and ended with status %d: %s", words[0],
                       outcome.status, outcome.words);
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "runsc %s failed%s: %s", words[0], advice,
                   outcome.words);
}

/* A checkpoint alone would let the processes go on before their files are packed. */
static bool save(gb_sandbox *sandbox, gb_error *err)
{
    static const char *const checkpoint[] = {"checkpoint", "--leave-running", "--compression=none",
                                             (IMAGE_PATH), NULL};
    return call(sandbox, (const char *[]){"pause", NULL}, "", err) &&
           call(sandbox, checkpoint, ", as it does while a deleted file is still open", err);
}

/* If this fails, the keeper soon halts the guest for not answering. */
static void go_on(gb_sandbox *sandbox)
{
    call(sandbox, (const char *[]){"resume", NULL}, "", &(gb_error){0});
}

static bool load(gb_sandbox *sandbox, gb_error *err)
{
    static const char *const restore[] = {"restore", "--detach", ("--bundle=" GB_GVISOR_STAGE),
                                          (IMAGE_PATH), NULL};
    if (!gb_anchor_await_runtime(&sandbox->anchor, gb_now_ms() + GB_GVISOR_TIMEOUT_MS))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "runsc create failed");
    return call(sandbox, restore, "", err);
}

const gb_memory_methods gb_gvisor_memory = {identify, save, go_on, load};
