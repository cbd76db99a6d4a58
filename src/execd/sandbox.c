#include "execd/sandbox.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/log.h"
#include "base/unix.h"
#include "execd/mechanisms/mechanism.h"
#include "wire/relay.h"

#include <sched.h>
#include <signal.h>
#include <sys/socket.h>

#define KILL_PATIENCE_MS 10000

void gb_sandbox_init(gb_sandbox *sandbox, gb_host *host, int image, const gb_limits *limits)
{
    *sandbox = (gb_sandbox){
        .host = host,
        .limits = *limits,
        .image = image,
        .identity.claim = -1,
        .cgroup.version = host->cgroup.version,
        .disk = GB_NO_DISK,
        .anchor = GB_NO_ANCHOR,
        .first_channel = -1,
        .pleas = -1,
        .notices = -1,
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

bool gb_sandbox_notify(const gb_sandbox *sandbox, gb_notice notice, int fd)
{
    return gb_send_message(sandbox->notices, &notice, sizeof notice, fd, MSG_DONTWAIT);
}

static bool start_keeper(gb_sandbox *sandbox, gb_error *err)
{
    const gb_host *host = sandbox->host;
    GB_AUTO_CLOSE int pleas = -1;
    GB_AUTO_CLOSE int notices = -1;
    GB_AUTO_CLOSE int top = -1;
    GB_AUTO_CLOSE int events = -1;
    if (!make_pair(SOCK_SEQPACKET, &sandbox->pleas, &pleas, err) ||
        !make_pair(SOCK_SEQPACKET, &sandbox->notices, &notices, err) ||
        !gb_disk_open(&sandbox->disk, &sandbox->identity, &top, &events, err))
        return false;
    gb_notice setup = {.kind = GB_NOTICE_SETUP,
                       .limits = sandbox->limits,
                       .files_changed_max = host->config->files_changed_max,
                       .start_budget_seconds = host->config->start_budget_seconds};
    /* Shut for reading, so that the keeper can put nothing in it. */
    if (shutdown(sandbox->notices, SHUT_RD) != 0 || !gb_sandbox_notify(sandbox, setup, -1))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to the keeper");

    GB_AUTO_FREE char *id_map = gb_identity_map(sandbox->identity.keeper, sandbox->identity.user);
    const int fds[GB_KEEPER_FD_COUNT] = {-1, -1, host->log, pleas, notices, top, events};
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

/* The keeper starts while the runtime boots. */
bool gb_sandbox_build(gb_sandbox *sandbox, gb_error *err)
{
    const gb_host *host = sandbox->host;
    return gb_identity_claim(host->config->first_host_id, &sandbox->identity, err) &&
           gb_cgroup_create(&host->cgroup, sandbox->id, &sandbox->limits, &sandbox->cgroup, err) &&
           gb_disk_create(host->state, sandbox->id, &sandbox->limits, &host->volume,
                          &sandbox->identity, &sandbox->disk, err) &&
           boot(sandbox, &sandbox->first_channel, err) && start_keeper(sandbox, err);
}

static bool start_proxy(gb_sandbox *sandbox, int *given, gb_error *err)
{
    GB_AUTO_CLOSE int control = -1;
    if (!gb_child_kill(&sandbox->proxy, gb_now_ms() + KILL_PATIENCE_MS))
        return GB_FAIL(err, GB_INTERNAL, "the last proxy did not die");
    if (!make_pair(SOCK_SEQPACKET, given, &control, err))
        return false;
    GB_AUTO_FREE char *id = gb_format("%u", sandbox->identity.proxy);
    const int fds[] = {-1, -1, sandbox->host->log, control};
    gb_spawn proxy = {
        .argv = (const char *[]){"glovebox-proxy", id, NULL},
        .program = &sandbox->host->programs[GB_PROGRAM_PROXY],
        .fds = fds,
        .fd_count = GB_COUNT(fds),
        .namespaces = CLONE_NEWPID | CLONE_NEWIPC,
        .new_session = true,
    };
    return gb_child_start(&proxy, &sandbox->proxy, err);
}

/* Everything that a keeper can make root do. */
static bool grant(gb_sandbox *sandbox, gb_plea plea, int *given, gb_error *err)
{
    switch (plea) {
    case GB_PLEA_BOOT:
        *given = gb_take_fd(&sandbox->first_channel);
        return *given >= 0 || boot(sandbox, given, err);
    case GB_PLEA_BOOTED:
        sandbox->booted = sandbox->host->mechanism->settle(sandbox, err);
        return sandbox->booted;
    case GB_PLEA_HALT:
        return halt(sandbox, err);
    case GB_PLEA_FREEZE:
    case GB_PLEA_THAW:
        sandbox->frozen = plea == GB_PLEA_FREEZE;
        return gb_cgroup_freeze(&sandbox->cgroup, sandbox->frozen, err);
    case GB_PLEA_YIELD:
    case GB_PLEA_HURRY:
        return gb_cgroup_yield(&sandbox->cgroup, plea == GB_PLEA_YIELD, err);
    case GB_PLEA_USAGE:
        return true;
    case GB_PLEA_PROXY:
        return start_proxy(sandbox, given, err);
    case GB_PLEA_UNFIT:
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the files that the image copies into the workspace do not fit: raise the "
                       "limit workspace_bytes or inodes_max");
    default:
        return GB_FAIL(err, GB_INTERNAL, "the keeper broke its protocol");
    }
}

bool gb_sandbox_answer(gb_sandbox *sandbox, gb_error *err)
{
    gb_plea plea;
    gb_usage usage;
    GB_AUTO_CLOSE int given = -1;
    if (gb_receive_message(sandbox->pleas, &plea, sizeof plea, NULL) != sizeof plea)
        return sandbox->booted
                   ? GB_FAIL(err, GB_INTERNAL, "the keeper exited")
                   : GB_FAIL(err, GB_INTERNAL,
                             "the runtime did not boot, and the executor's log has its last "
                             "words; %s",
                             sandbox->host->mechanism->advice);
    return grant(sandbox, plea, &given, err) && gb_cgroup_usage(&sandbox->cgroup, &usage, err) &&
           (gb_send_message(sandbox->pleas, &usage, sizeof usage, given, MSG_DONTWAIT) ||
            GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot answer the keeper"));
}

bool gb_sandbox_tear_down(gb_sandbox *sandbox, bool *survivors, gb_error *err)
{
    gb_close(&sandbox->first_channel);
    gb_close(&sandbox->pleas);
    gb_close(&sandbox->notices);
    gb_child_signal(&sandbox->keeper, SIGKILL);
    gb_child_signal(&sandbox->proxy, SIGKILL);
    if (!halt(sandbox, err))
        return false;
    int64_t deadline = gb_now_ms() + KILL_PATIENCE_MS;
    if (!gb_child_kill(&sandbox->keeper, deadline) || !gb_child_kill(&sandbox->proxy, deadline))
        return GB_FAIL(err, GB_INTERNAL, "the sandbox's keeper or proxy did not die");
    *survivors = gb_cgroup_visit(&sandbox->cgroup, NULL, NULL) > 0;
    if (!gb_cgroup_remove(&sandbox->cgroup, err) || !gb_disk_erase(&sandbox->disk, err))
        return false;
    gb_close(&sandbox->identity.claim);
    gb_close(&sandbox->image);
    gb_image_mounts_prune(&sandbox->host->image_mounts);
    return true;
}
