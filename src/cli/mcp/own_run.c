#include "cli/mcp/own_run.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "cli/listing.h"
#include "cli/mcp/sharing.h"
#include "cli/runs.h"
#include "mcp/messages.h"
#include "ports/values.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#define LEASE_SECONDS 60 /* how long the sandbox outlasts a process that is killed */
#define HEARTBEAT_MS 5000
#define FINISH_SECONDS 10
#define SESSION_SECONDS 600 /* to open or suspend one, which may store all its files */

struct gb_own_run {
    const gb_mcp_choices *choices;
    gb_client *client; /* the heart's, and then the closer's */
    gb_cancel *stop;
    pthread_t heart;
    pthread_mutex_t lock;
    int membership;       /* see sharing.h; -1 without a session */
    char *promised_image; /* or NULL */
    char id[GB_ID_SIZE];  /* empty until it is started */
};

char *gb_mcp_target(const gb_mcp_choices *choices)
{
    GB_AUTO_BUFFER query = {0};
    gb_add_parameter(&query, "image", choices->image);
    gb_add_parameter(&query, "session", choices->session);
    gb_add_parameter(&query, "root", choices->root ? "true" : NULL);
    gb_add_parameter(&query, "brief", choices->brief ? "true" : NULL);
    return query.length ? gb_format("/mcp?%s", query.data + 1) : gb_copy_string("/mcp");
}

static void free_run(gb_own_run *run)
{
    gb_close(&run->membership);
    gb_client_free(run->client);
    gb_cancel_free(run->stop);
    free(run->promised_image);
    free(run);
}

bool gb_own_run_peek(gb_own_run *run, char id[GB_ID_SIZE])
{
    GB_LOCKED(&run->lock);
    return gb_set_string(id, GB_ID_SIZE, run->id) && *id;
}

/* A beat that fails needs no remedy here: the next call resumes or replaces the run. */
static void *beat(void *argument)
{
    gb_own_run *run = argument;
    char id[GB_ID_SIZE];
    gb_error err;
    while (!gb_wait_fd(gb_cancel_fd(run->stop), POLLIN, gb_now_ms() + HEARTBEAT_MS))
        if (gb_own_run_peek(run, id))
            gb_client_act_on_run(run->client, id, "heartbeat", &err);
    return NULL;
}

bool gb_own_run_open(const gb_client *server, const gb_mcp_choices *choices, gb_own_run **run,
                     gb_error *err)
{
    gb_own_run *made = gb_alloc(sizeof *made);
    *made = (gb_own_run){choices, .membership = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (gb_client_duplicate(server, &made->client, err) && gb_cancel_new(&made->stop, err)) {
        gb_client_stop_at(made->client, made->stop);
        errno = pthread_create(&made->heart, NULL, beat, made);
        if (!errno) {
            *run = made;
            return true;
        }
        gb_error_set_errno(err, GB_INTERNAL, "cannot start a thread");
    }
    free_run(made);
    return false;
}

void gb_own_run_promise_image(gb_own_run *run, const char *image)
{
    GB_LOCKED(&run->lock);
    free(run->promised_image);
    run->promised_image = image ? gb_copy_string(image) : NULL;
}

static bool find_out_if_open(gb_client *client, const char *id, bool *open, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_format("/v1/runs/%s", id);
    json_auto_t *described = NULL;
    if (!gb_client_get(client, target, &described, err))
        return err->status == GB_NOT_FOUND;
    const char *state = gb_json_string(json_object_get(described, "state"));
    *open = state && (strcmp(state, "active") == 0 || strcmp(state, "suspended") == 0);
    return true;
}

static bool open_session(gb_own_run *run, gb_client *client, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_mcp_target(run->choices);
    json_auto_t *message =
        json_pack("{s:s, s:i, s:s, s:{s:s*}}", "jsonrpc", "2.0", "id", 1, "method",
                  GB_MCP_SESSION_METHOD, "params", "image", run->promised_image);
    const char *const headers[] = {GB_MCP_OWN_RUN_HEADER ": " GB_MCP_NO_RUN_YET, NULL};
    const gb_request request = {"POST", target, .timeout_seconds = SESSION_SECONDS, .json = message,
                                .headers = headers};
    json_auto_t *reply = NULL;
    if (!gb_client_send(client, &request, &reply, err))
        return false;
    const json_t *result = json_object_get(reply, "result");
    if (json_object_get(result, "error"))
        return gb_client_refusal(result, err);
    if (!gb_run_id(result, run->id, err))
        return false;
    gb_close(&run->membership);
    run->membership = gb_sharing_join(run->id);
    return true;
}

static bool start(gb_own_run *run, gb_client *client, gb_error *err)
{
    const char *image = run->choices->image ? run->choices->image : run->promised_image;
    json_auto_t *settings =
        json_pack("{s:i, s:{s:s}, s:o*, s:o*}", "lease_seconds", LEASE_SECONDS, "labels", "mcp",
                  "stdio", "image", image ? gb_json_name(image) : NULL, "root",
                  run->choices->root ? json_true() : NULL);
    json_auto_t *created = NULL;
    return gb_client_post(client, "/v1/runs", settings, &created, err) &&
           gb_run_id(created, run->id, err);
}

bool gb_own_run_id(gb_own_run *run, gb_client *client, char id[GB_ID_SIZE], gb_error *err)
{
    GB_LOCKED(&run->lock);
    bool open = false;
    return (!*run->id || find_out_if_open(client, run->id, &open, err)) &&
           (open || (run->choices->session ? open_session : start)(run, client, err)) &&
           gb_set_string(id, GB_ID_SIZE, run->id);
}

static bool leave(const gb_own_run *run, gb_error *err)
{
    bool kept = run->choices->session;
    if (kept && gb_sharing_leave(run->membership, run->id))
        return true;
    GB_AUTO_FREE char *target = gb_run_target(run->id, kept ? "suspend" : "finish");
    json_auto_t *nothing = json_object();
    const gb_request request = {"POST", target,
                                .timeout_seconds = kept ? SESSION_SECONDS : FINISH_SECONDS,
                                .json = nothing};
    gb_client_set_watch(run->client, NULL);
    return gb_client_send(run->client, &request, NULL, err) || err->status == GB_RUN_NOT_ACTIVE ||
           GB_WRAP(err, "the run is left to its lease");
}

bool gb_own_run_close(gb_own_run *run, gb_error *err)
{
    if (!run)
        return true;
    gb_cancel_fire(run->stop);
    pthread_join(run->heart, NULL);
    bool left = !*run->id || leave(run, err);
    free_run(run);
    return left;
}
