/* The worker's side of the egress boundary.
 *
 *   consent.h    the two yeses, and approvals.h for when the second is a person's
 *   journal.h    the record of every decision
 *   guard.h      requests that the worker itself makes, and vault.h for their secrets
 *   uplink.h     the way that those take out of this host
 *
 * This is their shared state: the operator's settings, which SIGHUP replaces. Safe with threads. */
#ifndef GB_WORKER_EGRESS_BOUNDARY_H
#define GB_WORKER_EGRESS_BOUNDARY_H

#include "config/tenant.h"
#include "worker/egress/uplink.h"
#include "worker/egress/vault.h"

#include <pthread.h>

typedef struct gb_boundary {
    gb_vault *vault;
    gb_uplink *uplink;

    /* The rest belongs to boundary.c. */
    const gb_config *first;
    gb_config *reloaded; /* or NULL */
    pthread_mutex_t lock;
    char *path;      /* of the configuration, absolute; or NULL */
    int file;        /* the same, opened as root; or -1 */
    char *file_name; /* what the kernel called it then */
} gb_boundary;

/* Call it as root. `config` must outlive the boundary. */
bool gb_boundary_open(const gb_config *config, gb_boundary **boundary, gb_error *err);
void gb_boundary_free(gb_boundary *boundary);

/* Reads the keys under `egress`, `policy` and `tenants` again. A failure changes nothing. It takes
 * `file`, the configuration as root has just opened it, or -1. One thread calls this, and may use
 * `reloaded` until its next call. */
bool gb_boundary_reload(gb_boundary *boundary, int file, const char *const *overrides,
                        const gb_config **reloaded, gb_error *err);

/* What applies to a tenant at present. The quotas alone cost no allocation. */
gb_tenant_settings gb_boundary_tenant(gb_boundary *boundary, const char *tenant_id);
gb_tenant_quotas gb_boundary_quotas(gb_boundary *boundary, const char *tenant_id);

#define GB_AUTO_SETTINGS GB_CLEANUP(gb_boundary_settings_release) gb_egress_config

/* A copy of the tenant's present lists and policy, without the credentials. */
gb_egress_config gb_boundary_settings(gb_boundary *boundary, const char *tenant_id);
void gb_boundary_settings_release(gb_egress_config *settings);

#endif
