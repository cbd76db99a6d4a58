/* Storing the egress decisions of processes, which outlive the calls that started them. From its
 * first process with a grant until its end, a sandbox has a follower: a thread of one worker, which
 * the database names so that another can take its place. Safe with threads. */
#ifndef GB_WORKER_EGRESS_FOLLOWERS_H
#define GB_WORKER_EGRESS_FOLLOWERS_H

#include "wire/codec.h"
#include "worker/common/metrics.h"
#include "worker/egress/broker/broker.h"
#include "worker/executors/roster.h"

#define GB_PROCESS_START_TOOL "process.start"

typedef struct gb_followers gb_followers;

gb_followers *gb_followers_new(gb_db *db, const gb_instance *self, gb_roster *roster,
                               gb_broker *broker, gb_metrics *metrics);
void gb_followers_free(gb_followers *followers);

/* The call that started a process, which is the first word of its label. */
void gb_process_call_id(const gb_process_info *process, char id[GB_ID_SIZE]);

/* Makes this worker the follower of the run's sandbox. No process gets a grant before this. It is
 * also the broker for the processes whose grants have been stored. */
bool gb_followers_follow(gb_followers *followers, const gb_run *run, gb_error *err);

/* The same if the sandbox needs one at all, for just before it is destroyed. It logs a failure. */
void gb_followers_take_over(gb_followers *followers, const gb_run *run);

/* Replaces the followers that have failed or whose worker has gone, and forgets ended sandboxes. */
bool gb_followers_tend(gb_followers *followers, gb_error *err);

#endif
