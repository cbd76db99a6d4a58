/* The executors of a cluster: those that the configuration or Nomad lists, and any other that still
 * holds a run. Safe with threads. An executor's object lasts as long as the roster. */
#ifndef GB_WORKER_CLUSTER_ROSTER_H
#define GB_WORKER_CLUSTER_ROSTER_H

#include "worker/cluster/executor.h"

typedef struct gb_roster gb_roster;

typedef struct gb_roster_entry {
    gb_executor *executor;
    bool listed, drained;
    gb_executor_view view;
} gb_roster_entry;

typedef struct gb_roll {
    gb_roster_entry *entries; /* by address */
    size_t count;
} gb_roll;

#define GB_AUTO_ROLL GB_CLEANUP(gb_roll_release) gb_roll

/* Reads the credentials, which may take root. Starts no thread. */
bool gb_roster_open(gb_worker *worker, gb_roster **roster, gb_error *err);
void gb_roster_free(gb_roster *roster);
GB_DEFINE_AUTO(gb_roster)

/* Reads the catalogue, from one thread only. While Nomad is away its last answer stands. */
bool gb_roster_refresh(gb_roster *roster, gb_error *err);

/* The executor at an address that the database gave. */
bool gb_roster_find(gb_roster *roster, const char *address, gb_executor **executor, gb_error *err);

bool gb_roster_call(gb_roster *roster, gb_roll *roll, gb_error *err);
void gb_roll_release(gb_roll *roll);

/* For all workers, and until it is undone. GB_NOT_FOUND to drain one that is not on the roster. */
bool gb_roster_drain(gb_roster *roster, const char *address, bool drained, gb_error *err);

#endif
