#include "worker/worker.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/log.h"
#include "config/daemon.h"
#include "config/database_url.h"
#include "config/environment.h"
#include "confine/filter.h"
#include "confine/identity.h"
#include "db/tokens.h"
#include "images/catalog.h"
#include "wire/status.h"
#include "worker/artifacts.h"
#include "worker/calls.h"
#include "worker/egress/boundary.h"
#include "worker/leases.h"
#include "worker/mcp/pending.h"
#include "worker/metrics.h"

#include <fcntl.h>
#include <glovebox/fake.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ID_FILE "id"

static bool open_images(gb_worker *worker, gb_error *err)
{
    const gb_sandbox_config *sandbox = &worker->config->sandbox;
    if (gb_make_directories(sandbox->image_dir, 0755))
        worker->images = open(sandbox->image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (worker->images < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot open sandbox.image_dir %s",
                             sandbox->image_dir);
    char digest[GB_IMAGE_DIGEST_SIZE];
    gb_error missing;
    if (gb_image_resolve(worker->images, sandbox->image, digest, &missing))
        GB_LOG(GB_INFO, "image.resolved", GB_TEXT("image", sandbox->image),
               GB_TEXT("digest", digest));
    else
        GB_LOG(GB_WARNING, "image.missing", GB_TEXT("message", missing.message));
    return true;
}

static bool open_port(gb_worker *worker, gb_error *err)
{
    if (worker->config->sandbox.mechanism == GB_MECHANISM_FAKE)
        return gb_fake_open(&worker->port, err);
    GB_AUTO_FREE char *socket =
        gb_format("%s/" GB_EXECD_DIRECTORY "/" GB_EXECD_SOCKET, worker->config->service.state_dir);
    gb_executor_options options = GB_INIT(gb_executor_options, .socket = socket, .context = worker,
                                          .lease_is_current = gb_lease_is_current);
    return open_images(worker, err) && gb_executor_open(&options, &worker->port, err);
}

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
    made->mcp_pending = gb_mcp_pending_new();
    GB_AUTO_FREE char *url = NULL;
    if (!gb_passthrough_load(config->sandbox.environment_passthrough_file, &made->environment,
                             err) ||
        !gb_read_database_url(config, &url, err) || !gb_worker_reach_store(made, err) ||
        !gb_boundary_open(config, &made->boundary, err) || !open_port(made, err) ||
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
    gb_execution_free(worker->port); /* first, since its thread reads the database */
    gb_artifacts_free(worker->artifacts);
    gb_artifact_store_free(worker->store);
    gb_db_free(worker->db);
    gb_close(&worker->images);
    gb_strings_release(&worker->environment);
    gb_metrics_free(worker->metrics);
    gb_calls_free(worker->calls);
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

bool gb_worker_executor_status(const gb_worker *worker, json_t **status, gb_error *err)
{
    if (worker->config->sandbox.mechanism != GB_MECHANISM_FAKE)
        return gb_executor_status(worker->port, status, err);
    *status = json_null();
    return true;
}
