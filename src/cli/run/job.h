/* One use of `run`, `start` or `exec`: its run on the server, and what a signal means at each
 * stage. */
#ifndef GB_CLI_RUN_JOB_H
#define GB_CLI_RUN_JOB_H

#include "cli/client.h"

typedef enum gb_job_stage {
    GB_JOB_COPYING,  /* a signal abandons the request */
    GB_JOB_CREATING, /* the first signal waits for the run's id, so that it can be finished */
    GB_JOB_RUNNING,  /* the first Ctrl-C kills the command, and waits for its result */
} gb_job_stage;

typedef struct gb_job {
    gb_client *client;
    int signals;
    gb_job_stage stage;
    int signal;     /* the first one received, or 0 */
    bool abandoned; /* because of that signal, so the error is not worth a message */
    json_t *run;    /* as the server described it; NULL before and after */
    char run_id[GB_ID_SIZE];
} gb_job;

#define GB_COLLECTED_BYTES_MAX (64 << 20)

typedef struct gb_call_settings {
    json_t *arguments;        /* those that commands and processes share */
    uint64_t timeout_seconds; /* as they have it, or 0 */
    bool with_stdin, with_terminal;
    bool collect; /* put the output in the result as text, and not on our stdout and stderr */
} gb_call_settings;

/* Takes over SIGINT, SIGTERM and, except under nohup, SIGHUP. */
bool gb_job_take_signals(gb_job *job, gb_error *err);

/* Deals with a pending signal, if there is one. False if the job is to be abandoned. */
bool gb_job_attend(void *context, gb_error *err);

/* Ends the job as `signal` would have ended a plainer program. Returns false. */
bool gb_job_abandon(gb_job *job, int signal, gb_error *err);

bool gb_job_create_run(gb_job *job, const json_t *settings, gb_error *err);

/* Signals wait for this. True if there is no run, or it has already ended. */
bool gb_job_finish_run(gb_job *job, gb_error *err);

/* One of the run's limits, such as "memory_bytes". */
uint64_t gb_job_limit(const gb_job *job, const char *name);

void gb_job_release(gb_job *job);

#endif
