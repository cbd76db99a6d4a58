/* Where sandboxes live: with this host's executor, with the fake, or across a cluster. The rest of
 * the worker does not need to know which. */
#ifndef GB_WORKER_EXECUTORS_H
#define GB_WORKER_EXECUTORS_H

#include "worker/runs.h"

/* Opens what only root may be able to. */
bool gb_executors_open(gb_worker *worker, gb_error *err);
void gb_executors_close(gb_worker *worker);

bool gb_executors_resolve_image(gb_worker *worker, const char *name,
                                char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

/* `address` says where a sandbox is. It is empty on one host. */
bool gb_executors_provision(gb_worker *worker, const gb_spec *spec,
                            char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle,
                            gb_error *err);
bool gb_executors_destroy(gb_worker *worker, const char *address, const gb_handle *handle,
                          gb_error *err);

/* The port for a run's sandbox, which lasts as long as the worker. GB_WORKSPACE_LOST if the sandbox
 * or its executor has been given up. */
bool gb_executors_reach(gb_worker *worker, const gb_run *run, gb_execution **port, gb_error *err);

/* The object of wire/status.h, or JSON's null with the fake mechanism. For a cluster it is the sum
 * of the last surveys, and a failure if no executor answers. */
bool gb_executors_status(gb_worker *worker, json_t **status, gb_error *err);

#endif
