/* The executors of a cluster: those that the configuration or Nomad lists, and any other that still
 * holds a run. Safe with threads. An executor's object lasts as long as the roster. */
#ifndef GB_WORKER_EXECUTORS_REMOTES_H
#define GB_WORKER_EXECUTORS_REMOTES_H

#include "worker/executors/executor.h"

typedef struct gb_remotes gb_remotes;

typedef struct gb_remote {
    gb_executor *executor;
    bool listed, drained;
    gb_executor_view view;
} gb_remote;

typedef struct gb_remote_list {
    gb_remote *entries; /* by address */
    size_t count;
} gb_remote_list;

#define GB_AUTO_REMOTES GB_CLEANUP(gb_remote_list_release) gb_remote_list

/* Reads the credentials, which may take root. Starts no thread. */
bool gb_remotes_open(const gb_roster *roster, gb_remotes **remotes, gb_error *err);
void gb_remotes_free(gb_remotes *remotes);
GB_DEFINE_AUTO(gb_remotes)

/* Reads the catalogue, from one thread only. While Nomad is away its last answer stands. */
bool gb_remotes_refresh(gb_remotes *remotes, gb_error *err);

/* The executor at an address that the database gave. */
bool gb_remotes_find(gb_remotes *remotes, const char *address, gb_executor **executor,
                     gb_error *err);

bool gb_remotes_list(gb_remotes *remotes, gb_remote_list *list, gb_error *err);
void gb_remote_list_release(gb_remote_list *list);

/* For all workers, and until it is undone. GB_NOT_FOUND to drain one that is not on the roster. */
bool gb_remotes_drain(gb_remotes *remotes, const char *address, bool drained, gb_error *err);

#endif
