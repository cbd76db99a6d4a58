#include "worker/executors/cluster.h"

#include "base/error.h"
#include "wire/client/image.h"
#include "wire/status.h"
#include "worker/executors/placement.h"
#include "worker/executors/report.h"
#include "worker/runs/placements.h"

typedef struct image_question {
    const char *name;
    char *digest;
} image_question;

static bool resolve_on(gb_executor *executor, void *context, gb_error *err)
{
    const image_question *question = context;
    return gb_executor_image(gb_executor_port(executor), question->name, question->digest, err);
}

static bool resolve_image(gb_roster *roster, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                          gb_error *err)
{
    return gb_image_check_name(name, err) &&
           gb_place(roster->state, &roster->config->sandbox, resolve_on,
                    &(image_question){name, digest}, err);
}

typedef struct reference_question {
    const char *reference;
    char *name;
} reference_question;

static bool match_on(gb_executor *executor, void *context, gb_error *err)
{
    const reference_question *question = context;
    return gb_executor_match_image(gb_executor_port(executor), question->reference, question->name,
                                   err);
}

static bool match_image(gb_roster *roster, const char *reference, char name[GB_ID_SIZE],
                        gb_error *err)
{
    return gb_place(roster->state, &roster->config->sandbox, match_on,
                    &(reference_question){reference, name}, err);
}

typedef struct order {
    const gb_spec *spec;
    const gb_starter *starter;
    char *address;
    gb_handle *handle;
} order;

static bool provision_on(gb_executor *executor, void *context, gb_error *err)
{
    const order *wanted = context;
    return gb_executor_provision(executor, wanted->spec, wanted->starter, wanted->handle, err) &&
           gb_set_string(wanted->address, GB_EXECUTOR_ADDRESS_SIZE, gb_executor_address(executor));
}

static bool provision(gb_roster *roster, const gb_spec *spec, const gb_starter *starter,
                      char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle, gb_error *err)
{
    *address = '\0';
    return gb_place(roster->state, &roster->config->sandbox, provision_on,
                    &(order){spec, starter, address, handle}, err);
}

/* A worker that reaches no executor at all may be the one that is cut off. */
static bool can_judge(gb_remotes *remotes)
{
    json_auto_t *status = NULL;
    gb_error none;
    return gb_report_sum(remotes, &status, &none);
}

/* One that is known to be silent fails at once, and keeps nobody waiting for a connection. */
static bool find_answering(gb_remotes *remotes, const char *address, gb_executor **executor,
                           gb_error *err)
{
    if (!*address)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox was made outside this cluster");
    if (!gb_remotes_find(remotes, address, executor, err))
        return false;
    GB_AUTO_VIEW view = gb_executor_look(*executor, false);
    if (view.lost && can_judge(remotes))
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox's executor is lost");
    return !view.silent ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the sandbox's executor does not answer: try again; if it stays away, the run "
                   "goes on elsewhere, with an empty workspace unless it has kept one");
}

static bool destroy(gb_roster *roster, const char *address, const gb_handle *handle, gb_error *err)
{
    gb_executor *executor;
    return find_answering(roster->state, address, &executor, err) &&
           gb_executor_destroy(executor, handle, err);
}

static bool reach(gb_roster *roster, const gb_run *run, gb_execution **port, gb_error *err)
{
    gb_sandbox_state state = gb_run_sandbox_state(run);
    /* The run has given up its place, and its executor's return does not undo that. */
    if (state != GB_SANDBOX_LIVE && state != GB_SANDBOX_ENDED)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox was given up, and its workspace too");
    gb_executor *executor;
    if (!find_answering(roster->state, run->executor, &executor, err))
        return false;
    *port = gb_executor_port(executor);
    return true;
}

static bool status(gb_roster *roster, json_t **status, gb_error *err)
{
    return gb_report_sum(roster->state, status, err);
}

static bool refresh(gb_roster *roster, gb_error *err)
{
    return gb_remotes_refresh(roster->state, err);
}

static bool describe(gb_roster *roster, json_t **executors, gb_error *err)
{
    return gb_report_each(roster->state, roster->db, executors, err);
}

static bool drain(gb_roster *roster, const char *address, bool drained, gb_error *err)
{
    return gb_remotes_drain(roster->state, address, drained, err);
}

static void close_roster(gb_roster *roster)
{
    gb_remotes_free(roster->state);
}

static const gb_roster_backend backend = {
    .refresh = refresh,
    .resolve_image = resolve_image,
    .match_image = match_image,
    .provision = provision,
    .destroy = destroy,
    .reach = reach,
    .status = status,
    .describe = describe,
    .drain = drain,
    .close = close_roster,
    .may_regain = true,
};

bool gb_cluster_roster_open(gb_roster *roster, gb_error *err)
{
    gb_remotes *remotes = NULL;
    bool opened = gb_remotes_open(roster, &remotes, err);
    roster->state = remotes;
    roster->backend = &backend;
    return opened;
}
