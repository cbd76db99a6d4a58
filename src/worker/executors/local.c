#include "worker/executors/local.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "config/daemon.h"
#include "images/search.h"
#include "wire/client/voucher.h"
#include "wire/status.h"
#include "worker/common/schema.h"
#include "worker/runs/placements.h"

#include <fcntl.h>
#include <glovebox/fake.h>
#include <string.h>

typedef struct local {
    gb_execution *port;
    int images; /* the image directory; -1 with the fake mechanism */
    bool adopted;
} local;

static gb_execution *port_of(const gb_roster *roster)
{
    return ((const local *)roster->state)->port;
}

static bool is_fake(const gb_roster *roster)
{
    return roster->config->sandbox.mechanism == GB_MECHANISM_FAKE;
}

static bool resolve_image(gb_roster *roster, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                          gb_error *err)
{
    if (!is_fake(roster))
        return gb_image_resolve(((const local *)roster->state)->images, name, digest, err);
    /* The fake boots nothing, but a spec must still carry a digest. */
    gb_sha256(name, strlen(name), stpcpy(digest, "sha256:"));
    return true;
}

static bool match_image(gb_roster *roster, const char *reference, char name[GB_ID_SIZE],
                        gb_error *err)
{
    return gb_image_match(((const local *)roster->state)->images, reference, name, err);
}

static bool provision(gb_roster *roster, const gb_spec *spec, const gb_starter *starter,
                      char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle, gb_error *err)
{
    *address = '\0';
    return gb_start_sandbox(starter, port_of(roster), spec, handle, err);
}

static bool destroy(gb_roster *roster, const char *address, const gb_handle *handle, gb_error *err)
{
    (void)address;
    return gb_destroy(port_of(roster), handle, err);
}

static bool reach(gb_roster *roster, const gb_run *run, gb_execution **port, gb_error *err)
{
    (void)run, (void)err;
    *port = port_of(roster);
    return true;
}

static bool status(gb_roster *roster, json_t **status, gb_error *err)
{
    if (!is_fake(roster))
        return gb_executor_status(port_of(roster), status, err);
    *status = json_null();
    return true;
}

/* Vouches from now on for the sandboxes that outlived the last worker. */
static bool adopt(local *state, const gb_run_list *placed, const json_t *status, gb_error *err)
{
    for (size_t i = 0; !state->adopted && i < placed->count; i++) {
        const gb_handle *sandbox = &placed->items[i].sandbox;
        gb_voucher *voucher = ((gb_client *)state->port)->voucher;
        gb_voucher_forget(voucher, sandbox);
        if (!gb_voucher_add(voucher, sandbox, (int64_t)gb_member_number(status, "vouch_ms", 0),
                            err))
            return false;
        gb_error next_round;
        gb_executor_vouch(state->port, (const char *[]){sandbox->environment_id}, 1, &next_round);
    }
    state->adopted = true;
    return true;
}

static bool refresh(gb_roster *roster, gb_error *err)
{
    GB_AUTO_RUNS placed = {0};
    if (!gb_placements_of_worker(roster->db, roster->self->id, &placed, err))
        return false;
    local *state = roster->state;
    state->adopted |= placed.count == 0;
    json_auto_t *answer = NULL;
    gb_error unreachable; /* which says nothing of its sandboxes */
    return placed.count == 0 || is_fake(roster) || !status(roster, &answer, &unreachable) ||
           (adopt(state, &placed, answer, err) &&
            gb_placements_note_losses(roster->db, &placed, answer, err));
}

static bool describe(gb_roster *roster, json_t **executors, gb_error *err)
{
    (void)roster, (void)err;
    *executors = NULL;
    return true;
}

static bool drain(gb_roster *roster, const char *address, bool drained, gb_error *err)
{
    (void)roster, (void)address, (void)drained;
    return GB_FAIL(err, GB_BAD_REQUEST,
                   "this server is not part of a cluster: drain it without naming an executor");
}

static void close_roster(gb_roster *roster)
{
    local *state = roster->state;
    gb_execution_free(state->port);
    gb_close(&state->images);
    free(state);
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
    .may_regain = false,
};

/* Answers the reaper. */
static bool lease_is_current(void *context, const gb_handle *handle)
{
    const gb_roster *roster = context;
    gb_run run;
    gb_error err;
    /* A database that is briefly away should not cost every run its workspace. */
    if (!gb_run_find(roster->db, handle->tenant_id, handle->run_id, &run, &err))
        return err.status != GB_NOT_FOUND;
    return (run.state == GB_RUN_ACTIVE || gb_run_awaits_saving(&run)) &&
           run.lease_epoch == handle->lease_epoch;
}

static bool open_images(const gb_sandbox_config *sandbox, local *state, gb_error *err)
{
    if (gb_make_directories(sandbox->image_dir, 0755))
        state->images = open(sandbox->image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state->images < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot open sandbox.image_dir %s",
                             sandbox->image_dir);
    char digest[GB_IMAGE_DIGEST_SIZE];
    gb_error missing;
    if (gb_image_resolve(state->images, sandbox->image, digest, &missing))
        GB_LOG(GB_INFO, "image.resolved", GB_TEXT("image", sandbox->image),
               GB_TEXT("digest", digest));
    else
        GB_LOG(GB_WARNING, "image.missing", GB_TEXT("message", missing.message));
    return true;
}

bool gb_local_roster_open(gb_roster *roster, gb_error *err)
{
    local *state = gb_alloc(sizeof *state);
    state->images = -1;
    roster->state = state;
    roster->backend = &backend;
    if (is_fake(roster))
        return gb_fake_open(&state->port, err);
    GB_AUTO_FREE char *socket =
        gb_format("%s/" GB_EXECD_DIRECTORY "/" GB_EXECD_SOCKET, roster->config->service.state_dir);
    gb_executor_options options = GB_INIT(gb_executor_options, .socket = socket, .context = roster,
                                          .lease_is_current = lease_is_current);
    return open_images(&roster->config->sandbox, state, err) &&
           gb_executor_open(&options, &state->port, err);
}
