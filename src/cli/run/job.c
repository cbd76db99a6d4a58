#include "cli/run/job.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/signals.h"
#include "cli/runs.h"

#include <signal.h>

bool gb_job_take_signals(gb_job *job, gb_error *err)
{
    struct sigaction hangup = {0};
    sigaction(SIGHUP, NULL, &hangup);
    const int numbers[] = {SIGINT, SIGTERM, hangup.sa_handler == SIG_IGN ? 0 : SIGHUP, 0};
    return gb_signals_take(numbers, &job->signals, err);
}

bool gb_job_abandon(gb_job *job, int signal, gb_error *err)
{
    job->signal = job->signal ? job->signal : signal;
    job->abandoned = true;
    return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "stopped by signal %d", signal);
}

static bool interrupt_command(gb_job *job, gb_error *err)
{
    GB_AUTO(gb_client) *second = NULL;
    if (!gb_client_duplicate(job->client, &second, err))
        return false;
    gb_client_set_watch(second, &(gb_client_watch){job->signals, gb_job_attend, job});
    return gb_client_act_on_run(second, job->run_id, "interrupt", err);
}

bool gb_job_attend(void *context, gb_error *err)
{
    gb_job *job = context;
    int signal = gb_signals_next(job->signals);
    if (!signal)
        return true;
    if (!job->signal) {
        job->signal = signal;
        if (job->stage == GB_JOB_CREATING ||
            (job->stage == GB_JOB_RUNNING && signal == SIGINT && interrupt_command(job, err)))
            return true;
    }
    return gb_job_abandon(job, signal, err);
}

bool gb_job_create_run(gb_job *job, const json_t *settings, gb_error *err)
{
    if (!gb_job_attend(job, err))
        return false;
    gb_client_set_watch(job->client, &(gb_client_watch){job->signals, gb_job_attend, job});
    job->stage = GB_JOB_CREATING;
    json_auto_t *run = NULL;
    if (gb_client_post(job->client, "/v1/runs", settings, &run, err) &&
        gb_run_id(run, job->run_id, err))
        job->run = GB_TAKE(run);
    job->stage = GB_JOB_COPYING;
    return job->signal ? gb_job_abandon(job, job->signal, err) : job->run != NULL;
}

bool gb_job_finish_run(gb_job *job, gb_error *err)
{
    if (!job->run)
        return true;
    json_decref(GB_TAKE(job->run));
    gb_client_set_watch(job->client, NULL);
    return gb_client_act_on_run(job->client, job->run_id, "finish", err) ||
           err->status == GB_RUN_NOT_ACTIVE || err->status == GB_LEASE_LOST ||
           GB_WRAP(err, "run %s is left to expire", job->run_id);
}

uint64_t gb_job_limit(const gb_job *job, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(json_object_get(job->run, "limits"), name));
}

void gb_job_release(gb_job *job)
{
    json_decref(job->run);
    gb_client_free(job->client);
    gb_close(&job->signals);
}
