/* The executors that sandboxes live with: this host's, the fake, or those of a cluster. The rest of
 * the worker does not know which. Safe with threads. */
#ifndef GB_WORKER_EXECUTORS_ROSTER_H
#define GB_WORKER_EXECUTORS_ROSTER_H

#include "worker/executors/starter.h"
#include "worker/runs/run.h"

typedef struct gb_roster gb_roster;

/* Opens what only root may be able to, and starts no thread. `self` must outlive the roster. */
bool gb_roster_open(const gb_config *config, const gb_instance *self, gb_roster **roster,
                    gb_error *err);

/* The database opens later, and the functions below need it. */
void gb_roster_set_database(gb_roster *roster, gb_db *db);
void gb_roster_free(gb_roster *roster);

/* Learns which executors there are, and which sandboxes they have lost. From one thread only. */
bool gb_roster_refresh(gb_roster *roster, gb_error *err);

bool gb_roster_resolve_image(gb_roster *roster, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                             gb_error *err);

/* As gb_image_match. */
bool gb_roster_match_image(gb_roster *roster, const char *reference, char name[GB_ID_SIZE],
                           gb_error *err);

/* `address` says where a sandbox is. That of this host's executor is empty. */
bool gb_roster_provision(gb_roster *roster, const gb_spec *spec,
                         char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle, gb_error *err);
bool gb_roster_start(gb_roster *roster, const gb_spec *spec, const gb_starter *starter,
                     char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle, gb_error *err);

bool gb_roster_destroy(gb_roster *roster, const char *address, const gb_handle *handle,
                       gb_error *err);

/* The port for a run's sandbox, which lasts as long as the roster. GB_WORKSPACE_LOST if the sandbox
 * or its executor has been given up. */
bool gb_roster_reach(gb_roster *roster, const gb_run *run, gb_execution **port, gb_error *err);

/* The object of wire/status.h, or JSON's null with the fake mechanism. For a cluster it is the sum
 * of the last surveys, and a failure if no executor answers. */
bool gb_roster_status(gb_roster *roster, json_t **status, gb_error *err);

/* An array in the shape of gb_executor_fields, or NULL if the executor has no address to show. */
bool gb_roster_describe(gb_roster *roster, json_t **executors, gb_error *err);

/* Stops or resumes giving an executor new sandboxes, for all workers. */
bool gb_roster_drain(gb_roster *roster, const char *address, bool drained, gb_error *err);

/* Whether a sandbox that seemed lost may only have been out of reach. */
bool gb_roster_may_regain(const gb_roster *roster);

#endif
