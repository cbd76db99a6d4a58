/* glovebox-worker serves the API, unprivileged. It holds the secrets and the database, trusts its
 * configuration and the executor, and trusts neither a caller nor anything from a sandbox.
 *
 *   http/        listeners, authentication, dispatch and replies
 *   routes/      a table of routes per file; dispatch, validation and OpenAPI derive from them
 *   tools/       one tool per file; nothing there knows of HTTP
 *   egress/      the two yeses, the record of decisions, and the outbound guard
 *   bridge/      scripts that call tools
 *   mcp/         the Model Context Protocol, over the same tools
 *   cluster/     executors on other hosts, and what several workers share
 *   sweeps/      one periodic job per file
 *   collectors/  metrics that are read when they are scraped
 *
 * This is the state that all of those share. */
#ifndef GB_WORKER_WORKER_H
#define GB_WORKER_WORKER_H

#include "config/config.h"
#include "db/db.h"

#include <glovebox/execution.h>
#include <jansson.h>
#include <stdatomic.h>

typedef struct gb_worker {
    const gb_config *config;
    char id[GB_ID_SIZE]; /* on one host, it outlasts a restart */
    gb_db *db;
    struct gb_artifact_store *store;
    struct gb_artifacts *artifacts;
    struct gb_roster *roster; /* NULL unless it is part of a cluster, which lacks the next two */
    gb_execution *port;
    int images;             /* the image directory; -1 with the fake mechanism */
    gb_strings environment; /* tier 1 */
    struct gb_metrics *metrics;
    struct gb_calls *calls;
    struct gb_releases *releases;
    struct gb_mcp_pending *mcp_pending;
    struct gb_boundary *boundary;
    _Atomic int64_t beat_at, beating_since; /* of cluster/peers.c */
    atomic_bool draining;                   /* grants no new lease */
    atomic_bool stopping;                   /* admits no call either */
} gb_worker;

/* Reads and opens what only root can, then gives up root for good and opens the database. The
 * current directory is `directory` from then on. No other thread may exist yet. */
bool gb_worker_open(const gb_config *config, int directory, gb_worker **worker, gb_error *err);
void gb_worker_free(gb_worker *worker);
GB_DEFINE_AUTO(gb_worker)

/* GB_EXECUTION_UNAVAILABLE while the worker drains or stops. */
bool gb_worker_admits(const gb_worker *worker, gb_error *err);

#endif
