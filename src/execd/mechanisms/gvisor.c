/* gVisor. runsc runs once, as root, and has exited before any command starts. What it leaves
 * behind, the kernel and its file server, run under the sandbox's ids. Root never calls it again,
 * so root never hears from a kernel that has run a user's code. */
#include "execd/mechanisms/gvisor.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/json.h"
#include "execd/mechanisms/mechanism.h"
#include "execd/overlay.h"
#include "execd/root.h"
#include "images/catalog.h"
#include "wire/channel.h"

#include <glovebox/workspace.h>

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#define STAGE GB_GVISOR_STAGE

bool gb_gvisor_command(gb_strings *command, gb_error *err)
{
    static const char *const flags[] = {("--root=" GB_GVISOR_STATE), "--platform=systrap",
                                        "--network=none", "--overlay2=none", "--ignore-cgroups"};
    char *runsc = gb_find_program("runsc");
    if (!runsc)
        return GB_FAIL(err, GB_CONFIGURATION, "gVisor's runsc is missing: run `glovebox doctor`");
    gb_strings_adopt(command, runsc);
    for (size_t i = 0; i < GB_COUNT(flags); i++)
        gb_strings_add(command, flags[i]);
    return true;
}

static bool check(gb_error *err)
{
    GB_AUTO_STRINGS command = {0};
    return gb_gvisor_command(&command, err);
}

static json_t *volume_mount(const char *destination, const char *source, const char *cache)
{
    return json_pack("{s:s, s:s, s:s, s:[sssss]}", "destination", destination, "type", "bind",
                     "source", source, "options", "bind", "nosuid", "nodev", "noatime", cache);
}

static json_t *memory_mount(const char *destination, const char *mode)
{
    return json_pack("{s:s, s:s, s:s, s:[sss]}", "destination", destination, "type", "tmpfs",
                     "source", "tmpfs", "options", "nosuid", "nodev", mode);
}

static json_t *id_map(const gb_identity *identity)
{
    if (identity->root)
        return json_pack("[{s:i, s:I, s:i}]", "containerID", 0, "hostID",
                         (json_int_t)identity->runtime, "size", GB_GUEST_ID_COUNT);
    return json_pack("[{s:i, s:I, s:i}, {s:i, s:I, s:i}]", "containerID", 0, "hostID",
                     (json_int_t)identity->runtime, "size", 1, "containerID", GB_SANDBOX_UID,
                     "hostID", (json_int_t)identity->user, "size", 1);
}

/* The guest keeps CAP_SYS_RESOURCE to itself. The rest of root's are Docker's defaults. */
static json_t *guest_capabilities(bool root)
{
    json_t *names = json_pack("[ssssss]", "CAP_SETUID", "CAP_SETGID", "CAP_KILL",
                              "CAP_SYS_RESOURCE", "CAP_CHOWN", "CAP_SETPCAP");
    json_auto_t *more = json_pack("[sssssssss]", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID",
                                  "CAP_SETFCAP", "CAP_MKNOD", "CAP_NET_RAW", "CAP_NET_BIND_SERVICE",
                                  "CAP_SYS_CHROOT", "CAP_AUDIT_WRITE");
    if (root)
        json_array_extend(names, more);
    return names;
}

/* Given no HOME, gVisor would look for one in /etc/passwd, which root may have broken. */
static json_t *guest_process(bool root)
{
    json_auto_t *capabilities = guest_capabilities(root);
    // clang-format off
    return json_pack(
        "{s:[ss*], s:[s], s:s, s:{s:i, s:i}, s:b, s:{s:O, s:O, s:O}, "
        "s:[{s:s, s:i, s:i}, {s:s, s:i, s:i}]}",
        "args", "glovebox-guest", root ? GB_ROOT_ARGUMENT : NULL,
        "env", "HOME=/", "cwd", "/", "user", "uid", 0, "gid", 0, "noNewPrivileges", true,
        "capabilities", "bounding", capabilities, "effective", capabilities,
            "permitted", capabilities,
        "rlimits", "type", "RLIMIT_NOFILE", "soft", 8192, "hard", 8192,
            "type", "RLIMIT_CORE", "soft", 0, "hard", 0);
    // clang-format on
}

static json_t *bundle(const gb_identity *identity)
{
    /* With no cache of closed files, the host sees each close, which change tracking relies on.
     * /tmp can have one, since no link or rename crosses from one mount to the other. Access to
     * both stays shared: with exclusive access, releases before August 2025 keep a size for each
     * name of a file, so an append through one hard link overwrites that through another. */
    json_t *mounts = json_pack(
        "[oooo]", volume_mount(GB_WORKSPACE_ROOT, STAGE "/volume/" GB_VOLUME_WORKSPACE, "dcache=0"),
        volume_mount("/tmp", STAGE "/volume/" GB_VOLUME_TMP, "dcache=1000"),
        memory_mount("/dev/shm", "mode=1777"), memory_mount("/run/glovebox", "mode=755"));
    json_t *isolation =
        json_pack("{s:[{s:s}, {s:s}, {s:s}, {s:s}, {s:s}, {s:s}], s:o, s:o}", "namespaces", "type",
                  "user", "type", "pid", "type", "mount", "type", "network", "type", "ipc", "type",
                  "uts", "uidMappings", id_map(identity), "gidMappings", id_map(identity));
    return json_pack("{s:s, s:s, s:{s:s, s:b}, s:o, s:o, s:o}", "ociVersion", "1.0.2", "hostname",
                     GB_SANDBOX_HOSTNAME, "root", "path", STAGE "/image", "readonly",
                     !identity->root, "process", guest_process(identity->root), "mounts", mounts,
                     "linux", isolation);
}

static bool make_stage(const gb_sandbox *sandbox, int *stage, gb_error *err)
{
    static const char *const directories[] = {"image", "volume", "proc", GB_GVISOR_SCRATCH};
    json_auto_t *config = bundle(&sandbox->identity);
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, config);
    GB_AUTO_FREE char *meminfo =
        gb_format("MemTotal: %" PRIu64 " kB\n", sandbox->limits.memory_bytes / 1024);

    bool made = (*stage = gb_mount_new_tmpfs()) >= 0 &&
                gb_write_file(*stage, "config.json", text.data, 0644) &&
                gb_write_file(*stage, "meminfo", meminfo, 0644);
    for (size_t i = 0; made && i < GB_COUNT(directories); i++)
        made = mkdirat(*stage, directories[i], 0755) == 0;
    return made || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make the runtime's bundle");
}

/* runsc takes the sandbox's size from the cgroups that it manages, and it manages none here. Then
 * it goes by /proc/meminfo, which we cover, and by the CPUs that it may run on while it boots. */
static cpu_set_t boot_cpus(const cpu_set_t *all, uint64_t cpu_millicores)
{
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    size_t skipped;
    gb_random(&skipped, sizeof skipped);
    skipped %= (size_t)CPU_COUNT(all);
    for (size_t i = 0; i < 2 * CPU_SETSIZE && (uint64_t)CPU_COUNT(&chosen) * 1000 < cpu_millicores;
         i++)
        if (CPU_ISSET(i % CPU_SETSIZE, all)) {
            if (skipped)
                skipped--;
            else
                CPU_SET(i % CPU_SETSIZE, &chosen);
        }
    return chosen;
}

static bool start_on_boot_cpus(gb_sandbox *sandbox, gb_anchor_plan *plan, int channel,
                               gb_error *err)
{
    cpu_set_t all;
    if (sched_getaffinity(0, sizeof all, &all) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot list the host's CPUs");
    cpu_set_t chosen = boot_cpus(&all, sandbox->limits.cpu_millicores);
    sched_setaffinity(0, sizeof chosen, &chosen);
    bool started = gb_anchor_start(sandbox->host, plan, sandbox->identity.anchor, &sandbox->cgroup,
                                   channel, &sandbox->anchor, err);
    sched_setaffinity(0, sizeof all, &all);
    return started;
}

/* gVisor can read EROFS itself, but in several releases that reader corrupts programs. */
static bool mount_image(gb_sandbox *sandbox, int *image, gb_error *err)
{
    GB_AUTO_FREE char *ids = gb_identity_guest_map(&sandbox->identity);
    return sandbox->root ? gb_root_mount(sandbox, image, err)
                         : gb_image_mounts_open(&sandbox->host->image_mounts, sandbox->image, ids,
                                                -1, image, err);
}

static bool boots_from_memory(const gb_sandbox *sandbox)
{
    return sandbox->restore.info.memory && !sandbox->booted;
}

static bool add_verb(const gb_sandbox *sandbox, gb_anchor_plan *plan, gb_error *err)
{
    if (boots_from_memory(sandbox))
        return gb_gvisor_add_create(&plan->command, err);
    int guest = gb_anchor_plan_pass(plan, "-k", sandbox->host->programs[GB_PROGRAM_GUEST], "");
    gb_strings_add(&plan->command, "run");
    gb_strings_add(&plan->command, "--detach");
    gb_strings_adopt(&plan->command, gb_format("--exec-fd=%d", guest));
    return true;
}

static bool boot(gb_sandbox *sandbox, int channel, gb_error *err)
{
    GB_AUTO_CLOSE int stage = -1;
    GB_AUTO_CLOSE int volume = -1;
    GB_AUTO_CLOSE int image = -1;
    if (!make_stage(sandbox, &stage, err) || !gb_disk_mount(&sandbox->disk, &volume, err) ||
        !mount_image(sandbox, &image, err))
        return false;

    GB_CLEANUP(gb_anchor_plan_release) gb_anchor_plan plan = {0};
    gb_anchor_plan_pass(&plan, "-m", stage, ":" STAGE);
    gb_anchor_plan_pass(&plan, "-m", volume, ":" STAGE "/volume");
    gb_anchor_plan_pass(&plan, "-m", image, ":" STAGE "/image");
    gb_strings_add(&plan.options, "-p/proc");
    gb_strings_add(&plan.options, "-b" STAGE "/meminfo:/proc/meminfo");
    /* A user namespace may mount proc only where one with nothing covered exists. */
    gb_strings_add(&plan.options, "-p" STAGE "/proc");
    gb_strings_add(&plan.options, "-s");
    gb_strings_add(&plan.options, "-n");
    if (!gb_gvisor_command(&plan.command, err))
        return false;
    if (sandbox->root) /* Its image is written to, so what bundle() says of hard links holds. */
        gb_strings_add(&plan.command, "--file-access=shared");
    if (!add_verb(sandbox, &plan, err))
        return false;
    gb_strings_add(&plan.command, "--bundle=" STAGE);
    gb_strings_add(&plan.command, sandbox->id);
    return start_on_boot_cpus(sandbox, &plan, channel, err);
}

static void allow_cpus(pid_t thread, void *cpus)
{
    sched_setaffinity(thread, sizeof(cpu_set_t), cpus);
}

static bool settle(gb_sandbox *sandbox, gb_error *err)
{
    if (!boots_from_memory(sandbox) &&
        !gb_anchor_await_runtime(&sandbox->anchor, gb_now_ms() + GB_GVISOR_TIMEOUT_MS))
        return GB_FAIL(err, GB_INTERNAL, "runsc failed");
    /* The second pass is for a thread that was born during the first. */
    cpu_set_t all;
    for (int pass = 0; pass < 2 && sched_getaffinity(0, sizeof all, &all) == 0; pass++)
        gb_cgroup_each_thread(&sandbox->cgroup, allow_cpus, &all);
    return true;
}

const gb_mechanism gb_gvisor = {
    .check = check,
    .boot = boot,
    .settle = settle,
    .memory = &gb_gvisor_memory,
    .has_root = true,
    .advice = "a runsc from release-20260831 on needs its release's directory gvisor-bin/ "
              "beside it",
};
