#include "worker/worker.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "config/database_url.h"
#include "config/environment.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "db/tokens.h"
#include "worker/artifacts.h"
#include "worker/calls.h"
#include "worker/egress/boundary.h"
#include "worker/executors.h"
#include "worker/mcp/pending.h"
#include "worker/metrics.h"
#include "worker/releases.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ID_FILE "id"

static bool give_up_root(const gb_service_config *service, int directory, gb_error *err)
{
    static const int calls[] = {SCMP_SYS(execve), SCMP_SYS(execveat)};
    umask(0077);
    if (fchdir(directory) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter the worker's directory");
    return gb_become(service->worker_uid, service->worker_gid, err) &&
           gb_filter_refuse(calls, GB_COUNT(calls), err);
}

static bool load_id(gb_worker *worker, gb_error *err)
{
    /* Workers of a cluster tell by its silence that one has died, whether or not it starts again.
     */
    if (worker->roster) {
        gb_new_id(worker->id);
        return true;
    }
    GB_AUTO_BUFFER kept = {0};
    if (gb_read_file(AT_FDCWD, ID_FILE, GB_ID_SIZE, &kept) && gb_is_id(kept.data))
        return GB_SET_STRING(worker->id, kept.data);
    gb_new_id(worker->id);
    return gb_write_file(AT_FDCWD, ID_FILE, worker->id, 0600) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to the worker's directory");
}

bool gb_worker_open(const gb_config *config, int directory, gb_worker **worker, gb_error *err)
{
    GB_AUTO(gb_worker) *made = gb_alloc(sizeof *made);
    made->config = config;
    made->images = -1;
    made->metrics = gb_metrics_new();
    made->calls = gb_calls_new();
    made->releases = gb_releases_new();
    made->mcp_pending = gb_mcp_pending_new();
    GB_AUTO_FREE char *url = NULL;
    if (!gb_passthrough_load(config->sandbox.environment_passthrough_file, &made->environment,
                             err) ||
        !gb_read_database_url(config, &url, err) || !gb_worker_reach_store(made, err) ||
        !gb_boundary_open(config, &made->boundary, err) || !gb_executors_open(made, err) ||
        !give_up_root(&config->service, directory, err) || !load_id(made, err) ||
        !gb_db_open(GB_DATABASE_FILE, url, &made->db, err) || !gb_worker_open_artifacts(made, err))
        return false;
    *worker = GB_TAKE(made);
    return true;
}

void gb_worker_free(gb_worker *worker)
{
    if (!worker)
        return;
    gb_executors_close(worker); /* first, since its threads read the database */
    gb_artifacts_free(worker->artifacts);
    gb_artifact_store_free(worker->store);
    gb_db_free(worker->db);
    gb_strings_release(&worker->environment);
    gb_metrics_free(worker->metrics);
    gb_calls_free(worker->calls);
    gb_releases_free(worker->releases);
    free(worker->mcp_pending);
    gb_boundary_free(worker->boundary);
    free(worker);
}

bool gb_worker_admits(const gb_worker *worker, gb_error *err)
{
    if (worker->stopping || worker->draining)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the server is %s: try again later",
                       worker->stopping ? "stopping" : "draining");
    return true;
}
