#include "worker/startup.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "config/database_url.h"
#include "config/environment.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "db/tokens.h"
#include "worker/calls/list.h"
#include "worker/cluster/peers.h"
#include "worker/common/artifacts.h"
#include "worker/common/quotas.h"
#include "worker/egress/boundary.h"
#include "worker/egress/followers.h"
#include "worker/operations/templates/builds.h"
#include "worker/runs/sandboxes.h"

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

static bool load_id(const gb_cluster_config *cluster, gb_instance *self, gb_error *err)
{
    /* Workers of a cluster tell by its silence that one has died, whether or not it starts again.
     */
    if (cluster->has_executors) {
        gb_new_id(self->id);
        return true;
    }
    GB_AUTO_BUFFER kept = {0};
    if (gb_read_file(AT_FDCWD, ID_FILE, GB_ID_SIZE, &kept) && gb_is_id(kept.data))
        return GB_SET_STRING(self->id, kept.data);
    gb_new_id(self->id);
    return gb_write_file(AT_FDCWD, ID_FILE, self->id, 0600) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to the worker's directory");
}

static uint64_t artifact_bytes_of(void *boundary, const char *tenant_id)
{
    return gb_boundary_quotas(boundary, tenant_id).artifact_bytes;
}

static bool open_artifacts(gb_worker *worker, gb_error *err)
{
    gb_artifact_policy policy = {.stopping = &worker->self.stopping,
                                 .tenant_bytes_of = artifact_bytes_of,
                                 .context = worker->boundary};
    return gb_worker_open_artifacts(worker->config, worker->db, policy, &worker->store,
                                    &worker->artifacts, err);
}

bool gb_worker_open(const gb_config *config, int directory, gb_worker **worker, gb_error *err)
{
    GB_AUTO(gb_worker) *made = gb_alloc(sizeof *made);
    made->config = config;
    made->metrics = gb_metrics_new();
    made->quotas = gb_quotas_new(made->metrics);
    made->calls = gb_calls_new();
    made->pending = gb_pending_new();
    made->builds = gb_builds_new();
    GB_AUTO_FREE char *url = NULL;
    if (!gb_passthrough_load(config->sandbox.environment_passthrough_file, &made->environment,
                             err) ||
        !gb_read_database_url(config, &url, err) ||
        !gb_worker_reach_store(config, &made->store, err) ||
        !gb_boundary_open(config, &made->boundary, err) ||
        !gb_roster_open(config, &made->self, &made->roster, err) ||
        !give_up_root(&config->service, directory, err) ||
        !load_id(&config->cluster, &made->self, err) ||
        !gb_db_open(GB_DATABASE_FILE, url, &made->db, err) || !open_artifacts(made, err))
        return false;
    gb_roster_set_database(made->roster, made->db);
    made->broker = gb_broker_open(made->db, made->metrics, made->boundary);
    made->followers =
        gb_followers_new(made->db, &made->self, made->roster, made->broker, made->metrics);
    made->snapshots = gb_snapshots_new(made->db, &made->self, &config->storage.snapshots,
                                       made->store, made->roster, made->boundary, made->metrics);
    made->sandboxes = gb_sandboxes_new(made->db, &made->self, made->roster, made->followers,
                                       made->snapshots, made->metrics);
    made->leases = gb_alloc(sizeof *made->leases);
    *made->leases = (gb_leases){made->db, &made->self, made->calls, made->sandboxes};
    made->peers = gb_peers_new(&config->cluster, made->leases, made->pending);
    *worker = GB_TAKE(made);
    return true;
}

void gb_worker_free(gb_worker *worker)
{
    if (!worker)
        return;
    /* These first, since their threads use the database. */
    gb_builds_free(worker->builds);
    gb_followers_free(worker->followers);
    gb_broker_close(worker->broker);
    gb_roster_free(worker->roster);
    gb_snapshots_free(worker->snapshots);
    gb_artifacts_free(worker->artifacts);
    gb_artifact_store_free(worker->store);
    gb_db_free(worker->db);
    gb_strings_release(&worker->environment);
    gb_quotas_free(worker->quotas);
    gb_metrics_free(worker->metrics);
    gb_calls_free(worker->calls);
    gb_sandboxes_free(worker->sandboxes);
    free(worker->leases);
    free(worker->peers);
    free(worker->pending);
    gb_boundary_free(worker->boundary);
    free(worker);
}
