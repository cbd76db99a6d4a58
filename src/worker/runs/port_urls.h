/* The URLs at which a lease's ports are open. Only a digest of each is kept. */
#ifndef GB_WORKER_RUNS_PORT_URLS_H
#define GB_WORKER_RUNS_PORT_URLS_H

#include "worker/runs/run.h"

#define GB_PORT_URLS_MAX 128 /* of one lease */

extern const gb_field gb_open_port_fields[];

/* Makes a new URL, for free(). The port's earlier ones go on working. */
bool gb_port_url_open(gb_db *db, const gb_ingress_config *ingress, const gb_run *run, uint16_t port,
                      char **url, gb_error *err);

/* Ends every URL of the port. GB_NOT_FOUND if it has none. */
bool gb_port_urls_close(gb_db *db, const gb_run *run, uint16_t port, gb_error *err);

/* An array in the shape of gb_open_port_fields. */
bool gb_port_urls_list(gb_db *db, const gb_run *run, json_t **ports, gb_error *err);

/* What a label's digest stands for. GB_NOT_FOUND also once its lease has ended. */
bool gb_port_url_find(gb_db *db, const char *digest, gb_run *run, uint16_t *port, gb_error *err);

/* Deletes those whose lease has ended. */
bool gb_port_urls_delete_ended(gb_db *db, gb_error *err);

#endif
