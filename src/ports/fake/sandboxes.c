/* The fake's port, and the life of its sandboxes. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/lock.h"
#include "ports/fake/state.h"
#include "ports/values.h"

#include <string.h>
#include <sys/eventfd.h>

#define LIFE_MS (3600 * 1000)

void gb_fake_leave(gb_fake_sandbox *sandbox)
{
    if (--sandbox->users > 0)
        return;
    gb_store_release(&sandbox->store);
    gb_cancel_free(sandbox->ended);
    gb_close(&sandbox->turn);
    free(sandbox);
}

/* `link` is what points to the sandbox in the port's list. */
static void end(gb_fake_sandbox **link)
{
    gb_fake_sandbox *sandbox = *link;
    *link = sandbox->next;
    gb_cancel_fire(sandbox->ended);
    gb_fake_leave(sandbox);
}

static bool same_run(const gb_handle *a, const gb_handle *b)
{
    return strcmp(a->tenant_id, b->tenant_id) == 0 && strcmp(a->run_id, b->run_id) == 0;
}

static gb_fake_sandbox **find_link(gb_fake *fake, const gb_handle *handle, gb_error *err)
{
    gb_fake_sandbox **link = &fake->sandboxes;
    while (*link) {
        if ((*link)->expiry <= gb_now_ms())
            end(link);
        else if (strcmp((*link)->handle.environment_id, handle->environment_id) != 0)
            link = &(*link)->next;
        else
            break;
    }
    if (!*link) {
        gb_error_set(err, GB_WORKSPACE_LOST, "the sandbox is gone: provision another");
    } else if (!same_run(&(*link)->handle, handle)) {
        end(link);
        gb_error_set(err, GB_SANDBOX_ESCAPE_SUSPECTED,
                     "the handle names another tenant or run than its sandbox, "
                     "which has been destroyed");
    } else if ((*link)->handle.lease_epoch != handle->lease_epoch) {
        gb_error_set(err, GB_LEASE_LOST, "the handle's lease epoch is not its sandbox's");
    } else {
        return link;
    }
    return NULL;
}

static bool check_epoch(const gb_fake *fake, const gb_handle *handle, gb_error *err)
{
    for (const gb_fake_sandbox *other = fake->sandboxes; other; other = other->next)
        if (same_run(&other->handle, handle) && other->handle.lease_epoch > handle->lease_epoch)
            return GB_FAIL(err, GB_LEASE_LOST, "the run has a sandbox of a later lease epoch");
    return true;
}

bool gb_fake_find(gb_fake *fake, const gb_handle *handle, gb_fake_sandbox **found, gb_error *err)
{
    gb_fake_sandbox **link = find_link(fake, handle, err);
    if (link)
        *found = *link;
    else if (err->status == GB_WORKSPACE_LOST)
        check_epoch(fake, handle, err); /* the more telling cause, if it holds */
    return link != NULL;
}

static void end_earlier_epochs(gb_fake *fake, const gb_handle *handle)
{
    for (gb_fake_sandbox **link = &fake->sandboxes; *link;) {
        const gb_handle *other = &(*link)->handle;
        if (same_run(other, handle) && other->lease_epoch < handle->lease_epoch)
            end(link);
        else
            link = &(*link)->next;
    }
}

static bool provision(gb_execution *port, const gb_spec *spec, gb_handle *handle, gb_error *err)
{
    gb_fake *fake = (gb_fake *)port;
    if (spec->root)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the mechanism fake has no root: use gvisor");
    gb_new_id(handle->environment_id);
    GB_SET_STRING(handle->tenant_id, spec->tenant_id);
    GB_SET_STRING(handle->run_id, spec->run_id);
    handle->lease_epoch = spec->lease_epoch;
    handle->created_at_ms = gb_wall_ms();
    handle->expires_at_ms = handle->created_at_ms + LIFE_MS;

    GB_AUTO_CLOSE int turn = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    GB_AUTO(gb_cancel) *ended = NULL;
    if (turn < 0 || !gb_cancel_new(&ended, err))
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot make another fake sandbox");
    GB_LOCKED(&fake->mutex);
    if (!check_epoch(fake, handle, err))
        return false;
    end_earlier_epochs(fake, handle);
    gb_fake_sandbox *sandbox = gb_alloc(sizeof *sandbox);
    *sandbox = (gb_fake_sandbox){
        .next = fake->sandboxes,
        .handle = *handle,
        .store.limits = spec->limits,
        .expiry = gb_now_ms() + LIFE_MS,
        .ended = GB_TAKE(ended),
        .turn = gb_take_fd(&turn),
        .users = 1,
    };
    fake->sandboxes = sandbox;
    return true;
}

static bool destroy(gb_execution *port, const gb_handle *handle, gb_error *err)
{
    gb_fake *fake = (gb_fake *)port;
    GB_LOCKED(&fake->mutex);
    gb_fake_sandbox **link = find_link(fake, handle, err);
    if (link)
        end(link);
    return link || err->status == GB_WORKSPACE_LOST;
}

static void fake_free(gb_execution *port)
{
    gb_fake *fake = (gb_fake *)port;
    while (fake->sandboxes)
        end(&fake->sandboxes);
    gb_fake_forget_all(fake);
    free(fake);
}

bool gb_fake_open(gb_execution **port, gb_error *err)
{
    static const struct gb_execution_methods methods = {
        .provision = provision,
        .execute = gb_fake_execute,
        .destroy = destroy,
        .workspace = gb_fake_workspace,
        .free = fake_free,
    };
    (void)err;
    gb_fake *fake = gb_alloc(sizeof *fake);
    *fake = (gb_fake){.port.methods = &methods, .mutex = PTHREAD_MUTEX_INITIALIZER};
    *port = &fake->port;
    return true;
}
