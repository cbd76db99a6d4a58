/* All that one sandbox holds on the host, and what root does at its keeper's asking. One thread
 * builds it, answers it and tears it down. */
#ifndef GB_EXECD_SANDBOX_H
#define GB_EXECD_SANDBOX_H

#include "execd/anchor.h"
#include "execd/child_output.h"
#include "execd/disk.h"
#include "execd/scratch.h"
#include "wire/channel.h"
#include "wire/packer.h"
#include "wire/snapshots.h"

#include <stdatomic.h>

/* The snapshot that a sandbox is built from. */
typedef struct gb_restore {
    int stream; /* a file, until it is unpacked; else -1 */
    gb_memory_wish wish;
    bool is_copy;              /* of a capture on this host */
    gb_scratch_volume *memory; /* of that capture, or NULL */
    gb_restore_info info;
} gb_restore;

typedef struct gb_sandbox {
    gb_host *host;
    char id[GB_ID_SIZE];
    gb_limits limits;
    int image;
    bool root;                   /* set it before the build */
    int root_mount, root_holder; /* with root, the merged view of /; else -1 */
    gb_identity identity;
    gb_cgroup cgroup;
    gb_disk disk;
    gb_anchor anchor;
    gb_child keeper, proxy;
    gb_child_output keeper_output, proxy_output;
    atomic_int proxy_lists; /* a file, once a spec that allows a host is bound; else -1 */
    int first_channel;      /* until the keeper asks for it */
    int requests, messages; /* to the keeper */
    bool boot_yields;       /* its first boot has a low weight */
    bool booted;            /* at least once */
    bool warming;           /* set before the build for the pool, and cleared once that is done */
    char modules[GB_MODULES_SIZE]; /* that it then imports */
    atomic_bool frozen;            /* at its keeper's asking */

    /* The rest is for snapshots, and whoever builds the sandbox sets the first four. */
    const char *digest;             /* of its image */
    bool (*may_go_on)(void *owner); /* false once it is to end; asked during each long wait */
    void *owner;
    gb_restore restore;
    gb_scratch_volume *scratch; /* while its memory is being saved or loaded */
    bool pausing;               /* its keeper has been told to */
    gb_monitor_request paused;  /* the request that waits for its answer, or 0 */
    bool stopped, runtime_paused;
    uint64_t memory_generation; /* rises unless nothing has run since the last snapshot */
} gb_sandbox;

/* How a mechanism saves a sandbox's memory to its scratch volume, and loads it from there. */
typedef struct gb_memory_methods {
    bool (*identify)(gb_snapshot_origin *origin, gb_error *err); /* its runtime and processor */
    /* Even after a failure, the processes stay still until `go_on`. */
    bool (*save)(gb_sandbox *sandbox, gb_error *err);
    void (*go_on)(gb_sandbox *sandbox);
    bool (*load)(gb_sandbox *sandbox, gb_error *err); /* after a first boot with `restore` */
} gb_memory_methods;

/* What boots a sandbox's guest. mechanisms/ holds the implementations. */
typedef struct gb_mechanism {
    /* Starts the sandbox's anchor. `channel` is the guest's end of a stream socket. */
    bool (*boot)(gb_sandbox *sandbox, int channel, gb_error *err);
    /* Once the guest has spoken, and before any command. */
    bool (*settle)(gb_sandbox *sandbox, gb_error *err);
    uint64_t least_memory_bytes;
    bool has_root;
    const char *advice; /* for an operator whose runtime does not boot */
    /* The rest may be NULL. Whether the host has what it needs. */
    bool (*check)(gb_error *err);
    /* Once, when the host is open and before any caller's boot. */
    bool (*prepare)(gb_host *host, gb_error *err);
    /* Once an anchor has died, for what a runtime keeps beyond its processes. */
    void (*forget)(const gb_sandbox *sandbox);
    const gb_memory_methods *memory;
} gb_mechanism;

/* Takes over `image`. */
void gb_sandbox_init(gb_sandbox *sandbox, gb_host *host, int image, const gb_limits *limits);

/* Makes its volume and cgroup, and starts its runtime and its keeper. */
bool gb_sandbox_build(gb_sandbox *sandbox, gb_error *err);

/* The same in three steps, for a sandbox that is built from a snapshot. The second may be repeated
 * until the keeper has been told of the restore. */
bool gb_sandbox_prepare(gb_sandbox *sandbox, gb_error *err);
bool gb_sandbox_boot(gb_sandbox *sandbox, gb_error *err);
bool gb_sandbox_start_keeper(gb_sandbox *sandbox, bool restored, gb_error *err);

/* Answers the request that waits on `requests`. After a failure the sandbox must end. */
bool gb_sandbox_answer(gb_sandbox *sandbox, gb_error *err);

/* Logs what its keeper and its proxy have said. */
void gb_sandbox_log_output(gb_sandbox *sandbox);

/* Gives it to the run of a checked spec. On the same terms as gb_sandbox_notify. */
bool gb_sandbox_bind(gb_sandbox *sandbox, const gb_spec *spec);

/* Never blocks, so any thread may call it once the sandbox is built. Sets errno. */
bool gb_sandbox_notify(const gb_sandbox *sandbox, gb_monitor_message message, int fd);

/* Ends every process, then erases the volume. It can be tried again after a failure. `survivors` is
 * set if a process outlived the namespace that should have held it. */
bool gb_sandbox_tear_down(gb_sandbox *sandbox, bool *survivors, gb_error *err);

#endif
