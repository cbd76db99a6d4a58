#include "worker/executors.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "config/daemon.h"
#include "wire/status.h"
#include "worker/cluster/placement.h"
#include "worker/cluster/report.h"
#include "worker/leases.h"

#include <fcntl.h>
#include <glovebox/fake.h>
#include <string.h>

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

bool gb_executors_open(gb_worker *worker, gb_error *err)
{
    if (worker->config->cluster.has_executors)
        return gb_roster_open(worker, &worker->roster, err);
    if (worker->config->sandbox.mechanism == GB_MECHANISM_FAKE)
        return gb_fake_open(&worker->port, err);
    GB_AUTO_FREE char *socket =
        gb_format("%s/" GB_EXECD_DIRECTORY "/" GB_EXECD_SOCKET, worker->config->service.state_dir);
    gb_executor_options options = GB_INIT(gb_executor_options, .socket = socket, .context = worker,
                                          .lease_is_current = gb_lease_is_current);
    return open_images(worker, err) && gb_executor_open(&options, &worker->port, err);
}

void gb_executors_close(gb_worker *worker)
{
    gb_execution_free(worker->port);
    gb_roster_free(worker->roster);
    gb_close(&worker->images);
}

typedef struct image_question {
    const char *name;
    char *digest;
} image_question;

static bool resolve_on(gb_executor *executor, void *context, gb_error *err)
{
    const image_question *question = context;
    return gb_executor_image(gb_executor_port(executor), question->name, question->digest, err);
}

bool gb_executors_resolve_image(gb_worker *worker, const char *name,
                                char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    if (worker->roster)
        return gb_image_check_name(name, err) &&
               gb_place(worker, resolve_on, &(image_question){name, digest}, err);
    if (worker->images >= 0)
        return gb_image_resolve(worker->images, name, digest, err);
    /* The fake boots nothing, but a spec must still carry a digest. */
    gb_sha256(name, strlen(name), stpcpy(digest, "sha256:"));
    return true;
}

typedef struct order {
    const gb_spec *spec;
    char *address;
    gb_handle *handle;
} order;

static bool provision_on(gb_executor *executor, void *context, gb_error *err)
{
    const order *wanted = context;
    return gb_executor_provision(executor, wanted->spec, wanted->handle, err) &&
           gb_set_string(wanted->address, GB_EXECUTOR_ADDRESS_SIZE, gb_executor_address(executor));
}

bool gb_executors_provision(gb_worker *worker, const gb_spec *spec,
                            char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle,
                            gb_error *err)
{
    *address = '\0';
    return worker->roster ? gb_place(worker, provision_on, &(order){spec, address, handle}, err)
                          : gb_provision(worker->port, spec, handle, err);
}

/* A worker that reaches no executor at all may be the one that is cut off. */
static bool can_judge(gb_worker *worker)
{
    json_auto_t *status = NULL;
    gb_error none;
    return gb_report_sum(worker, &status, &none);
}

/* One that is known to be silent fails at once, and keeps nobody waiting for a connection. */
static bool find_answering(gb_worker *worker, const char *address, gb_executor **executor,
                           gb_error *err)
{
    if (!*address)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox was made outside this cluster");
    if (!gb_roster_find(worker->roster, address, executor, err))
        return false;
    GB_AUTO_VIEW view = gb_executor_look(*executor, false);
    if (view.lost && can_judge(worker))
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox's executor is lost");
    return !view.silent ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the sandbox's executor does not answer: try again; if it stays away, the run "
                   "goes on elsewhere with an empty workspace");
}

bool gb_executors_destroy(gb_worker *worker, const char *address, const gb_handle *handle,
                          gb_error *err)
{
    if (!worker->roster)
        return gb_destroy(worker->port, handle, err);
    gb_executor *executor;
    return find_answering(worker, address, &executor, err) &&
           gb_executor_destroy(executor, handle, err);
}

bool gb_executors_reach(gb_worker *worker, const gb_run *run, gb_execution **port, gb_error *err)
{
    if (!worker->roster) {
        *port = worker->port;
        return true;
    }
    /* The run has given up its place, and its executor's return does not undo that. */
    if (run->sandbox.expires_at_ms <= run->sandbox.created_at_ms)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox was given up, and its workspace too");
    gb_executor *executor;
    if (!find_answering(worker, run->executor, &executor, err))
        return false;
    *port = gb_executor_port(executor);
    return true;
}

bool gb_executors_status(gb_worker *worker, json_t **status, gb_error *err)
{
    if (worker->roster)
        return gb_report_sum(worker, status, err);
    if (worker->config->sandbox.mechanism != GB_MECHANISM_FAKE)
        return gb_executor_status(worker->port, status, err);
    *status = json_null();
    return true;
}
