/* The inside of the fleet. Each member has a thread that builds its sandbox, answers its keeper,
 * keeps its deadlines and tears it down. All fields and functions here need the fleet's mutex. */
#ifndef GB_EXECD_MEMBER_H
#define GB_EXECD_MEMBER_H

#include "execd/fleet.h"
#include "execd/sandbox.h"

/* A member's fields in a record of the log. */
#define GB_ABOUT(member)                                                                           \
    GB_TEXT("environment", (member)->sandbox.id), GB_TEXT("tenant", (member)->handle.tenant_id),   \
        GB_TEXT("run", (member)->handle.run_id)

typedef enum gb_resource {
    GB_MEMORY,
    GB_DISK,
    GB_RESOURCES,
} gb_resource;

typedef enum gb_stage {
    GB_BOOTING,
    GB_READY,
    GB_ENDING,
    GB_GONE,
} gb_stage;

typedef struct gb_member {
    struct gb_member *next;
    gb_fleet *fleet;
    unsigned references; /* its thread's, and one for each caller that waits on it */
    int wake;            /* an eventfd, for the thread to look again */
    gb_sandbox sandbox;  /* the thread's, but for gb_sandbox_notify and reading while READY */
    char *digest;
    gb_stage stage;

    bool claimed;     /* it is a run's, and never returns to the pool */
    gb_handle handle; /* its times are set once it is handed out */
    int64_t boot_by, expire_at, vouched_at, reap_at;

    gb_kill_reason end_reason;
    bool evicted;          /* for want of the host's memory or disk */
    const char *end_cause; /* for the log */
    gb_error failure;      /* why it ended by itself, or could not be destroyed */
    uint64_t failed_destroys;
    bool had_survivors;
    uint64_t held[GB_RESOURCES]; /* when the host was last found short of each */
} gb_member;

struct gb_fleet {
    gb_host *host;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    gb_member *members;
    gb_egress_policy egress;
    bool stopping;
    pthread_t pool_keeper, pressure_watcher;
    int64_t refill_at, relief_by[GB_RESOURCES];
    uint64_t reaped, expired, destroy_failures, alerts;
};

/* These fail once the fleet is stopping, and if the run has a sandbox of a later epoch. */
bool gb_fleet_check_open(const gb_fleet *fleet, gb_error *err);
bool gb_fleet_check_epoch(const gb_fleet *fleet, const char *tenant, const char *run,
                          uint64_t epoch, gb_error *err);

/* Whether it would now admit a sandbox of the default limits. */
bool gb_fleet_has_room(gb_fleet *fleet);

/* Adds a member that boots in the background. Takes over `image`. */
gb_member *gb_member_start(gb_fleet *fleet, const char *digest, int image, const gb_limits *limits,
                           gb_error *err);

bool gb_member_is_of_run(const gb_member *member, const char *tenant, const char *run);
void gb_member_put_off_reaping(gb_member *member);

/* One that is on its way out does not, unless it is stuck. */
bool gb_member_holds_place(const gb_member *member);

/* Starts its end, unless that has begun. `reason` is what a running command will report. */
void gb_member_end(gb_member *member, gb_kill_reason reason, const char *cause);
void gb_member_reap(gb_member *member, const char *cause);

/* Raises the alert, ends the member and fails with GB_SANDBOX_ESCAPE_SUSPECTED. */
bool gb_member_suspect(gb_member *member, const char *cause, gb_error *err);

void gb_member_release(gb_member *member);

/* The pool's thread, which runs until the fleet, its argument, stops. It takes the mutex itself. */
void *gb_pool_keep(void *argument);

/* The oldest unclaimed member that suits `spec`, or any for NULL. NULL if there is none. */
gb_member *gb_pool_find(gb_fleet *fleet, const gb_spec *spec);

/* Ends unclaimed members whose image is no longer the default. */
void gb_pool_drop_outdated(gb_fleet *fleet);

/* The thread that keeps the host's reserves, on the same terms as the pool's. */
void *gb_pressure_watch(void *argument);

/* Ends a member whose volume has lost writes, before anybody reads what is left. */
void gb_pressure_check_volume(gb_member *member);

#endif
