#include "cli/mcp/own_run.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "cli/runs.h"
#include "ports/values.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#define LEASE_SECONDS 60 /* how long the sandbox outlasts a process that is killed */
#define HEARTBEAT_MS 5000
#define FINISH_SECONDS 10

struct gb_own_run {
    const gb_mcp_choices *choices;
    gb_client *client; /* the heart's, and then the closer's */
    gb_cancel *stop;
    pthread_t heart;
    pthread_mutex_t lock;
    char *promised_image; /* or NULL */
    char id[GB_ID_SIZE];  /* empty until it is started */
};

static void free_run(gb_own_run *run)
{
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
    *made = (gb_own_run){choices, .lock = PTHREAD_MUTEX_INITIALIZER};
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

static bool start(gb_own_run *run, gb_client *client, gb_error *err)
{
    const char *image = run->choices->image ? run->choices->image : run->promised_image;
    json_auto_t *settings =
        json_pack("{s:i, s:{s:s}, s:o*}", "lease_seconds", LEASE_SECONDS, "labels", "mcp", "stdio",
                  "image", image ? gb_json_name(image) : NULL);
    json_auto_t *created = NULL;
    return gb_client_post(client, "/v1/runs", settings, &created, err) &&
           gb_run_id(created, run->id, err);
}

bool gb_own_run_id(gb_own_run *run, gb_client *client, char id[GB_ID_SIZE], gb_error *err)
{
    GB_LOCKED(&run->lock);
    bool open = false;
    return (!*run->id || find_out_if_open(client, run->id, &open, err)) &&
           (open || start(run, client, err)) && gb_set_string(id, GB_ID_SIZE, run->id);
}

static bool finish(const gb_own_run *run, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_run_target(run->id, "finish");
    json_auto_t *nothing = json_object();
    const gb_request request = {"POST", target, .timeout_seconds = FINISH_SECONDS, .json = nothing};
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
    bool finished = !*run->id || finish(run, err);
    free_run(run);
    return finished;
}
