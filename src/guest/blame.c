#include "guest/blame.h"

#include "guest/membership.h"

#include <signal.h>

typedef struct share {
    uint64_t serial;
    uint32_t tasks;
} share;

/* Counts the tasks of the newest job, and finds the largest share among the rest. */
static void take_census(uint64_t newest, uint32_t *its_tasks, share *largest)
{
    GB_AUTO_BUFFER list = {0};
    gb_membership_list(&list);
    const gb_member_process *members = (const void *)list.data;
    size_t count = list.length / sizeof *members, known = 0;
    GB_AUTO_FREE share *shares = gb_alloc((count + 1) * sizeof *shares);
    for (size_t i = 0; i < count; i++) {
        share *its = shares;
        while (its < shares + known && its->serial != members[i].serial)
            its++;
        known += its == shares + known;
        its->serial = members[i].serial;
        gb_membership_measure(members[i].pid, &its->tasks, &(uint64_t){0}, &(uint64_t){0});
        if (its->serial == newest)
            *its_tasks = its->tasks;
        else if (its->tasks > largest->tasks)
            *largest = *its;
    }
}

static uint64_t choose(const gb_jobs *jobs, uint32_t tasks, bool again)
{
    const gb_job *newest = jobs->newest;
    /* A census is slow under a fork bomb, and needless for a job that is alone. */
    if (!again && !newest->tasks_before && !newest->next && newest->serial == jobs->last_serial)
        return newest->serial;
    uint32_t its_tasks = 0;
    share largest = {0};
    take_census(newest->serial, &its_tasks, &largest);
    uint32_t others = tasks - GB_MIN(its_tasks, tasks);
    uint32_t rival = again ? largest.tasks : others - GB_MIN(newest->tasks_before, others);
    return its_tasks >= rival || !largest.tasks ? newest->serial : largest.serial;
}

void gb_blame_for_tasks(gb_jobs *jobs, uint32_t tasks, bool again)
{
    uint64_t serial = jobs->newest ? choose(jobs, tasks, again) : GB_EVERY_SERIAL;
    gb_job *job = jobs->newest;
    while (job && job->serial != serial)
        job = job->next;
    gb_link_put(jobs->channel, GB_CHANNEL_OVER_PIDS, job ? job->id : GB_LEFTOVERS_ID, NULL, 0);
    if (job) {
        job->blamed = true;
        return;
    }
    if (!jobs->newest) /* One stroke for all. Only a child that is just being made escapes it. */
        kill(-1, SIGKILL);
    gb_jobs_kill(jobs, GB_LEFTOVERS_ID, serial);
}
