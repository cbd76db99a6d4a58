#include "execd/sandbox.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/json.h"
#include "base/log.h"
#include "base/unix.h"
#include "egress/control.h"
#include "execd/overlay.h"
#include "wire/codec.h"
#include "wire/relay.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define KILL_TIMEOUT_MS 10000

void gb_sandbox_init(gb_sandbox *sandbox, gb_host *host, int image, const gb_limits *limits)
{
    *sandbox = (gb_sandbox){
        .host = host,
        .limits = *limits,
        .image = image,
        .root_mount = -1,
        .root_holder = -1,
        .identity.claim = -1,
        .cgroup.version = host->cgroup.version,
        .disk = GB_NO_DISK,
        .anchor = GB_NO_ANCHOR,
        .keeper_output = {"keeper.output", -1, 0},
        .proxy_output = {"proxy.output", -1, 0},
        .proxy_lists = -1,
        .first_channel = -1,
        .requests = -1,
        .messages = -1,
        .restore.stream = -1,
    };
    gb_new_id(sandbox->id);
}

static bool make_pair(int type, int *ours, int *theirs, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a socket");
    *ours = ends[0];
    *theirs = ends[1];
    return true;
}

bool gb_sandbox_notify(const gb_sandbox *sandbox, gb_monitor_message message, int fd)
{
    return gb_send_message(sandbox->messages, &message, sizeof message, fd, MSG_DONTWAIT);
}

bool gb_sandbox_bind(gb_sandbox *sandbox, const gb_spec *spec)
{
    const gb_egress_policy *egress = &spec->egress;
    if (egress->mode == GB_EGRESS_ALLOWLIST &&
        egress->destinations.count + egress->package_destinations.count > 0) {
        int lists = gb_proxy_lists_save(egress);
        if (lists < 0)
            return false;
        sandbox->proxy_lists = lists;
    }
    json_auto_t *encoded = gb_spec_encode(spec);
    GB_AUTO_CLOSE int file = memfd_create("spec", MFD_CLOEXEC);
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, encoded);
    return gb_write_all(file, text.data, text.length) &&
           gb_sandbox_notify(sandbox, (gb_monitor_message){.kind = GB_MESSAGE_BIND}, file);
}

void gb_sandbox_log_output(gb_sandbox *sandbox)
{
    gb_child_output_log(&sandbox->keeper_output, sandbox->id);
    gb_child_output_log(&sandbox->proxy_output, sandbox->id);
}

static int open_counter(const gb_sandbox *sandbox, gb_counter counter, gb_monitor_message *setup)
{
    return gb_cgroup_open_counter(&sandbox->cgroup, counter, &setup->counters[counter]);
}

bool gb_sandbox_start_keeper(gb_sandbox *sandbox, bool restored, gb_error *err)
{
    const gb_host *host = sandbox->host;
    GB_AUTO_CLOSE int requests = -1;
    GB_AUTO_CLOSE int messages = -1;
    GB_AUTO_CLOSE int top = -1;
    GB_AUTO_CLOSE int events = -1;
    if (!make_pair(SOCK_SEQPACKET, &sandbox->requests, &requests, err) ||
        !make_pair(SOCK_SEQPACKET, &sandbox->messages, &messages, err) ||
        !gb_disk_open(&sandbox->disk, &sandbox->identity, &top, &events, err))
        return false;
    gb_monitor_message setup = {.kind = GB_MESSAGE_SETUP,
                                .limits = sandbox->limits,
                                .restored = restored,
                                .root = sandbox->root,
                                .warms = sandbox->warming,
                                .files_changed_max = host->config->files_changed_max,
                                .start_budget_seconds = host->config->start_budget_seconds};
    GB_SET_STRING(setup.modules, sandbox->modules);
    GB_AUTO_CLOSE int output = gb_child_output_open(&sandbox->keeper_output);
    GB_AUTO_CLOSE int kills = open_counter(sandbox, GB_COUNTER_OOM_KILLS, &setup);
    GB_AUTO_CLOSE int memory = open_counter(sandbox, GB_COUNTER_MEMORY_BYTES, &setup);
    GB_AUTO_CLOSE int cpu = open_counter(sandbox, GB_COUNTER_CPU_US, &setup);
    if (output < 0 || kills < 0 || memory < 0 || cpu < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the keeper's files");
    /* Shut for reading, so that the keeper can put nothing in it. */
    if (shutdown(sandbox->messages, SHUT_RD) != 0 || !gb_sandbox_notify(sandbox, setup, -1))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to the keeper");

    GB_AUTO_FREE char *id_map = gb_identity_keeper_map(&sandbox->identity);
    const int fds[GB_KEEPER_FD_COUNT] = {-1,  -1,     output, requests, messages,
                                         top, events, kills,  memory,   cpu};
    gb_spawn keeper = {
        .argv = (const char *[]){"glovebox-keeper", sandbox->id, NULL},
        .program = &host->programs[GB_PROGRAM_KEEPER],
        .fds = fds,
        .fd_count = GB_COUNT(fds),
        .namespaces = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC,
        .id_map = id_map,
        .new_session = true,
    };
    return gb_child_start(&keeper, &sandbox->keeper, err);
}

static bool halt(gb_sandbox *sandbox, gb_error *err)
{
    GB_AUTO_FREE char *words = gb_anchor_last_words(&sandbox->anchor);
    if (*words)
        GB_LOG(GB_ERROR, "runtime.failed", GB_TEXT("environment", sandbox->id),
               GB_TEXT("output", words));
    sandbox->frozen = false;
    bool was_running = sandbox->anchor.process.pid;
    if (!gb_anchor_kill(&sandbox->anchor, &sandbox->cgroup, err))
        return false;
    if (was_running && sandbox->host->mechanism->forget)
        sandbox->host->mechanism->forget(sandbox);
    return true;
}

/* Both ends have room for a wide frame: gVisor reads no more at once than its end could send. */
static bool make_channel(int *keeper, int *guest, gb_error *err)
{
    static const int size = GB_WIDE_FRAME_SIZE;
    if (!make_pair(SOCK_STREAM, keeper, guest, err))
        return false;
    setsockopt(*keeper, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof size);
    setsockopt(*guest, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof size);
    return true;
}

static bool boot(gb_sandbox *sandbox, int *given, gb_error *err)
{
    GB_AUTO_CLOSE int guest = -1;
    return halt(sandbox, err) && gb_cgroup_freeze(&sandbox->cgroup, false, err) &&
           make_channel(given, &guest, err) && sandbox->host->mechanism->boot(sandbox, guest, err);
}

/* Once for the sandbox's whole life, so that a reboot needs no room on the volume. */
static bool mount_writable_root(gb_sandbox *sandbox, gb_error *err)
{
    GB_AUTO_CLOSE int volume = -1;
    GB_AUTO_FREE char *ids = gb_identity_guest_map(&sandbox->identity);
    return gb_disk_mount(&sandbox->disk, &volume, err) &&
           gb_image_mounts_open(&sandbox->host->image_mounts, sandbox->image, ids, volume,
                                &sandbox->root_mount, err) &&
           gb_mount_hold(sandbox->root_mount, &sandbox->root_holder, err);
}

bool gb_sandbox_prepare(gb_sandbox *sandbox, gb_error *err)
{
    const gb_host *host = sandbox->host;
    return gb_identity_claim(host->config, sandbox->root, &sandbox->identity, err) &&
           gb_cgroup_create(&host->cgroup, sandbox->id, &sandbox->limits, &sandbox->cgroup, err) &&
           (!sandbox->boot_yields || gb_cgroup_yield(&sandbox->cgroup, true, err)) &&
           gb_disk_create(host->state, sandbox->id, &sandbox->limits, &host->volume,
                          &sandbox->identity, &sandbox->disk, err) &&
           (!sandbox->root || mount_writable_root(sandbox, err));
}

bool gb_sandbox_boot(gb_sandbox *sandbox, gb_error *err)
{
    gb_close(&sandbox->first_channel);
    return boot(sandbox, &sandbox->first_channel, err);
}

/* The keeper starts while the runtime boots. */
bool gb_sandbox_build(gb_sandbox *sandbox, gb_error *err)
{
    return gb_sandbox_prepare(sandbox, err) && gb_sandbox_boot(sandbox, err) &&
           gb_sandbox_start_keeper(sandbox, false, err);
}

static bool start_proxy(gb_sandbox *sandbox, int *given, gb_error *err)
{
    GB_AUTO_CLOSE int control = -1;
    if (sandbox->proxy_lists < 0)
        return GB_FAIL(err, GB_INTERNAL,
                       "the keeper asked for a proxy, and the run may reach no host");
    if (!gb_child_kill(&sandbox->proxy, gb_now_ms() + KILL_TIMEOUT_MS))
        return GB_FAIL(err, GB_INTERNAL, "the last proxy did not die");
    if (!make_pair(SOCK_SEQPACKET, given, &control, err))
        return false;
    gb_sandbox_log_output(sandbox);
    GB_AUTO_CLOSE int output = gb_child_output_open(&sandbox->proxy_output);
    GB_AUTO_STRINGS argv = {0};
    gb_strings_add(&argv, "glovebox-proxy");
    gb_strings_adopt(&argv, gb_format("%u", sandbox->identity.proxy));
    gb_host_add_upstream(sandbox->host, &argv);
    const int fds[] = {-1, -1, output, control, sandbox->proxy_lists};
    gb_spawn proxy = {
        .argv = gb_strings_vector(&argv),
        .program = &sandbox->host->programs[GB_PROGRAM_PROXY],
        .fds = fds,
        .fd_count = GB_COUNT(fds),
        .namespaces = CLONE_NEWPID | CLONE_NEWIPC,
        .new_session = true,
    };
    return gb_child_start(&proxy, &sandbox->proxy, err);
}

static bool settle(gb_sandbox *sandbox, gb_error *err)
{
    sandbox->booted = (!sandbox->boot_yields || gb_cgroup_yield(&sandbox->cgroup, false, err)) &&
                      sandbox->host->mechanism->settle(sandbox, err);
    sandbox->boot_yields = false;
    return sandbox->booted;
}

/* Everything that a keeper can make root do. */
static bool grant(gb_sandbox *sandbox, gb_monitor_request request, int *given, gb_error *err)
{
    switch (request) {
    case GB_MONITOR_BOOT:
        *given = gb_take_fd(&sandbox->first_channel);
        return *given >= 0 || boot(sandbox, given, err);
    case GB_MONITOR_BOOTED:
        return settle(sandbox, err);
    case GB_MONITOR_WARMED:
        sandbox->warming = false;
        return gb_cgroup_yield(&sandbox->cgroup, false, err);
    case GB_MONITOR_HALT:
        return halt(sandbox, err);
    case GB_MONITOR_FREEZE:
    case GB_MONITOR_THAW:
        sandbox->frozen = request == GB_MONITOR_FREEZE;
        return gb_cgroup_freeze(&sandbox->cgroup, sandbox->frozen, err);
    case GB_MONITOR_YIELD:
    case GB_MONITOR_HURRY:
        return gb_cgroup_yield(&sandbox->cgroup, request == GB_MONITOR_YIELD, err);
    case GB_MONITOR_PROXY:
        return start_proxy(sandbox, given, err);
    case GB_MONITOR_PAUSED: /* Nobody waits for it any more. */
    case GB_MONITOR_PAUSED_AND_SAVED:
    case GB_MONITOR_PAUSED_UNCHANGED:
        return true;
    case GB_MONITOR_UNFIT:
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the files that the image copies into the workspace do not fit: raise the "
                       "limit workspace_bytes or inodes_max");
    default:
        return GB_FAIL(err, GB_INTERNAL, "the keeper broke its protocol");
    }
}

bool gb_sandbox_answer(gb_sandbox *sandbox, gb_error *err)
{
    gb_monitor_request request;
    GB_AUTO_CLOSE int given = -1;
    if (gb_receive_message(sandbox->requests, &request, sizeof request, NULL) != sizeof request)
        return sandbox->booted
                   ? GB_FAIL(err, GB_INTERNAL, "the keeper exited")
                   : GB_FAIL(err, GB_INTERNAL,
                             "the runtime did not boot, and the executor's log has its last "
                             "words; %s",
                             sandbox->host->mechanism->advice);
    if (request >= GB_MONITOR_PAUSED && request <= GB_MONITOR_PAUSED_UNCHANGED &&
        sandbox->pausing) {
        sandbox->paused = request;
        return true;
    }
    return grant(sandbox, request, &given, err) &&
           (gb_send_message(sandbox->requests, &request, sizeof request, given, MSG_DONTWAIT) ||
            GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot answer the keeper"));
}

bool gb_sandbox_tear_down(gb_sandbox *sandbox, bool *survivors, gb_error *err)
{
    /* A keeper that lived to see its sockets close would report that the executor has gone. */
    gb_child_signal(&sandbox->keeper, SIGKILL);
    gb_child_signal(&sandbox->proxy, SIGKILL);
    gb_close(&sandbox->first_channel);
    gb_close(&sandbox->restore.stream);
    gb_close(&sandbox->requests);
    gb_close(&sandbox->messages);
    if (!halt(sandbox, err))
        return false;
    int64_t deadline = gb_now_ms() + KILL_TIMEOUT_MS;
    if (!gb_child_kill(&sandbox->keeper, deadline) || !gb_child_kill(&sandbox->proxy, deadline))
        return GB_FAIL(err, GB_INTERNAL, "the sandbox's keeper or proxy did not die");
    gb_sandbox_log_output(sandbox);
    gb_scratch_volume_release(&sandbox->scratch);
    gb_scratch_volume_release(&sandbox->restore.memory);
    gb_close(&sandbox->keeper_output.fd);
    gb_close(&sandbox->proxy_output.fd);
    gb_close(&(int){atomic_exchange(&sandbox->proxy_lists, -1)});
    gb_close(&sandbox->root_mount);
    gb_close(&sandbox->root_holder);
    *survivors = gb_cgroup_each_thread(&sandbox->cgroup, NULL, NULL) > 0;
    if (!gb_cgroup_remove(&sandbox->cgroup, err) || !gb_disk_erase(&sandbox->disk, err))
        return false;
    gb_close(&sandbox->identity.claim);
    gb_close(&sandbox->image);
    gb_image_mounts_prune(&sandbox->host->image_mounts);
    return true;
}
