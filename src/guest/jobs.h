/* The table of jobs: starting, signalling and killing them, and saying when each has ended. */
#ifndef GB_GUEST_JOBS_H
#define GB_GUEST_JOBS_H

#include "guest/contexts.h"
#include "guest/services.h"
#include "guest/streams.h"
#include "images/manifest.h"

typedef struct gb_job {
    struct gb_job *next;
    uint32_t id;
    uint64_t serial;
    pid_t leader;  /* its own process, or 0 once that is reaped */
    pid_t session; /* the same number, for good */
    gb_job_report end;
    uint32_t tasks_before; /* of other jobs, when it started */
    int terminal;          /* or -1, also once it is hung up */
    gb_services services;
    bool is_command;
    bool blamed; /* for pids_max, and waiting for the keeper's word */
    bool killing;
} gb_job;

typedef struct gb_jobs {
    gb_link *channel;
    gb_streams streams;
    bool root;
    uid_t user; /* of the workspace: the sandbox's one, or with root the image's own */
    gb_machine machine;
    gb_manifest manifest;
    gb_job *newest;
    gb_services of_run;
    gb_contexts contexts;
    uint64_t last_serial; /* that was spawned */
    uint32_t pids_max;
} gb_jobs;

/* The account that `given` names, or for an empty string the sandbox's usual one. */
bool gb_jobs_find_account(const gb_jobs *jobs, const char *given, gb_account *account);

/* `tasks` is how many there are so far. False for a malformed frame. */
bool gb_jobs_spawn(gb_jobs *jobs, const gb_frame *frame, uint32_t tasks);

/* Obeys WARM. False for a malformed frame. */
bool gb_jobs_warm_up(gb_jobs *jobs, const gb_frame *frame);

/* The first two do nothing to a job that has ended. A kill still finds what it left behind. */
void gb_jobs_signal(gb_jobs *jobs, uint32_t id, int signal);
void gb_jobs_resize(gb_jobs *jobs, uint32_t id, uint32_t size);
void gb_jobs_kill(gb_jobs *jobs, uint32_t id, uint64_t serial);

/* Sends USAGE for each, and MEASURED. */
void gb_jobs_measure(gb_jobs *jobs);

/* Waits for every child that has exited, a job's own or an orphan. */
void gb_jobs_reap(gb_jobs *jobs);

/* Goes on with the kills, and reports those that are done. */
void gb_jobs_pursue_kills(gb_jobs *jobs);

/* Reports each job whose own process has exited, unless it is to be killed. */
void gb_jobs_report_exits(gb_jobs *jobs);

void gb_jobs_watch(gb_jobs *jobs, gb_watches *watches);

/* Returns whether a cell has ended, which is then to be reported as an exit is. */
bool gb_jobs_serve(gb_jobs *jobs, const gb_watches *watches);

#endif
