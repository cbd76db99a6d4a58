/* The table of an executor's environments. An environment is a sandbox with its owner, its stage
 * and its deadlines. All fields and functions here need the fleet's mutex. */
#ifndef GB_EXECD_TABLE_H
#define GB_EXECD_TABLE_H

#include "execd/footprint.h"
#include "execd/sandbox.h"
#include "images/catalog.h"

/* An environment's fields in a record of the log. */
#define GB_ABOUT(about)                                                                            \
    GB_TEXT("environment", (about)->sandbox.id), GB_TEXT("tenant", (about)->handle.tenant_id),     \
        GB_TEXT("run", (about)->handle.run_id)

#define GB_WAITERS_MAX 256
#define GB_ORDERS_MAX 256
#define GB_POOL_RETRY_MS 5000

typedef enum gb_resource {
    GB_MEMORY,
    GB_DISK,
    GB_RESOURCES,
} gb_resource;

typedef enum gb_stage {
    GB_QUEUED, /* for a slot to boot in */
    GB_BOOTING,
    GB_READY,
    GB_ENDING,
    GB_GONE,
} gb_stage;

typedef struct gb_fleet gb_fleet;

/* A snapshot that a request's thread wants, and the environment's thread takes. */
typedef struct gb_capture_job {
    gb_capture_options options;
    int stream;
    bool begun, done;
    gb_capture_info info;
    gb_scratch_volume *memory; /* for its copies, or NULL */
    gb_error failure;
} gb_capture_job;

/* What a sandbox of the pool is for. */
typedef struct gb_demand {
    char tenant[GB_ID_SIZE]; /* empty in the standing part */
    char digest[GB_IMAGE_DIGEST_SIZE];
    char image_name[GB_ID_SIZE]; /* once it boots */
    gb_limits limits;
    bool root;
    int64_t used_at; /* when the tenant last started one like it */
} gb_demand;

typedef struct gb_pool {
    gb_demand orders[GB_ORDERS_MAX]; /* that have yet to boot, the oldest first */
    size_t order_count;
    char last_taker[GB_ID_SIZE]; /* from the standing part */
    int64_t quiet_at;            /* when the latest run has had time for its first command */
    int64_t retry_at;            /* after the standing part has failed, or given way */
    uint64_t hits, misses, discarded;
} gb_pool;

typedef struct gb_environment {
    struct gb_environment *next;
    gb_fleet *fleet;
    unsigned references; /* its thread's, and one for each caller that waits on it */
    int wake;            /* an eventfd, for the thread to look again */
    gb_sandbox sandbox;  /* the thread's, but for gb_sandbox_notify and reading while READY */
    char *digest;
    gb_stage stage;
    bool has_boot_slot; /* one that is ended as it boots keeps it until its thread has stopped */

    gb_demand demand;      /* if the pool booted it */
    uint64_t pooled_bytes; /* of memory, as the pool last measured; 0 before that */

    bool claimed;     /* it is a run's, and never returns to the pool */
    gb_handle handle; /* its times are set once it is handed out */
    int64_t boot_by, expire_at, vouched_at, reap_at, called_at;
    bool keep;      /* as its spec asked */
    bool abandoned; /* and nobody vouches for it: it is frozen until reap_at */
    gb_capture_job *capture;
    gb_footprint_sample sample; /* as the last status gave it */

    gb_kill_reason end_reason;
    bool evicted;          /* for want of the host's memory or disk */
    const char *end_cause; /* for the log */
    gb_error failure;      /* why it ended by itself, or could not be destroyed */
    uint64_t failed_destroys;
    bool had_survivors;
    uint64_t held[GB_RESOURCES]; /* when the host was last found short of each */
    uint64_t blamed;             /* its part in the shortage that is being looked at */
} gb_environment;

/* A tenant that was refused for want of room, and is expected to ask again. */
typedef struct gb_waiter {
    char tenant[GB_ID_SIZE];
    gb_limits limits;
    int64_t until;
} gb_waiter;

struct gb_fleet {
    gb_host *host;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    gb_environment *environments;      /* the newest first */
    gb_waiter waiters[GB_WAITERS_MAX]; /* in the order of their turns */
    size_t waiter_count;
    struct gb_held_capture *captures;
    uint64_t boot_slots;
    bool stopping;
    pthread_t pool_keeper, pressure_watcher;
    gb_pool pool;
    int64_t relief_by[GB_RESOURCES];
    uint64_t reaped, expired, destroy_failures, alerts;

    /* Comparing two long lists is slow, so it is not done under `mutex`. */
    pthread_mutex_t egress_mutex;
    gb_egress_policy egress;
    atomic_bool allows_root;
};

/* These fail once the fleet is stopping, and if the run has a sandbox of a later epoch. */
bool gb_fleet_check_open(const gb_fleet *fleet, gb_error *err);
bool gb_fleet_check_epoch(const gb_fleet *fleet, const char *tenant, const char *run,
                          uint64_t epoch, gb_error *err);

bool gb_environment_is_of_tenant(const gb_environment *environment, const char *tenant);
bool gb_environment_is_of_run(const gb_environment *environment, const char *tenant,
                              const char *run);
bool gb_environment_is_pooled(const gb_environment *environment);

/* One that is on its way out does not, unless it is stuck. */
bool gb_environment_holds_place(const gb_environment *environment);

void gb_environment_put_off_reaping(gb_environment *environment);

/* Starts its end, unless that has begun. `reason` is what a running command will report. */
void gb_environment_end(gb_environment *environment, gb_kill_reason reason, const char *cause);
void gb_environment_reap(gb_environment *environment, const char *cause);

/* Raises the alert, ends the environment and fails with GB_SANDBOX_ESCAPE_SUSPECTED. */
bool gb_environment_suspect(gb_environment *environment, const char *cause, gb_error *err);

void gb_environment_release(gb_environment *environment);

#endif
