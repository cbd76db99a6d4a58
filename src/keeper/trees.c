#include "keeper/trees.h"

#include "base/clock.h"
#include "base/fd.h"
#include "confine/identity.h"
#include "wire/fs_unpack.h"
#include "wire/protocol.h"
#include "workspace/beneath.h"
#include "workspace/volume.h"

#include <string.h>
#include <sys/socket.h>

typedef struct upload {
    gb_workspace *volume;
    const gb_supervisor *supervisor;
    int workspace;
    char *path; /* of the tree, from there */
    gb_link worker;
} upload;

static atomic_bool unpacking;

static void upload_free(upload *self)
{
    if (!self)
        return;
    gb_close(&self->workspace);
    gb_link_release(&self->worker);
    free(self->path);
    free(self);
}
GB_DEFINE_AUTO(upload)

static bool has_processes(void *context)
{
    const upload *self = context;
    gb_volume_absorb(self->volume); /* which the loop does not do for an idle guest */
    return self->supervisor->has_processes;
}

static void tell_guest(void *context, const char *path, const char *temporary)
{
    const upload *self = context;
    GB_AUTO_FREE char *whole =
        gb_format("%s%s%s", self->path, *self->path && *path ? "/" : "", path);
    gb_volume_ask_guest(self->volume, whole, temporary);
}

/* Without its capabilities, this thread has exactly the user's access to the files. */
static bool unpack(upload *self, char at_fault[PATH_MAX])
{
    gb_frame frame;
    gb_fs_record request;
    errno = EPROTO;
    if (!gb_link_await(&self->worker, &frame, GB_NEVER) || !gb_fs_take(&frame, &request) ||
        request.head.number != GB_FS_UNPACK || !gb_keep_capabilities(0, &(gb_error){0}))
        return false;
    GB_AUTO_CLOSE int top = gb_descend(self->workspace, self->path, strlen(self->path));
    return top >= 0 &&
           gb_fs_unpack_into(&self->worker, top, &(gb_fs_watchers){self, has_processes, tell_guest},
                             at_fault);
}

static void *serve(void *argument)
{
    GB_AUTO(upload) *self = argument;
    char at_fault[PATH_MAX] = "";
    bool done = unpack(self, at_fault);
    if (done)
        gb_link_put_number(&self->worker, GB_FS_DONE, 0, 0);
    else
        gb_fs_put(&self->worker, GB_FS_FAILED,
                  &(gb_fs_record){.head.number = (uint32_t)errno, .name = at_fault});
    gb_link_drain(&self->worker, GB_NEVER);
    /* To close on a worker that is still sending could lose the reason on its way. */
    while (!done && gb_link_await(&self->worker, &(gb_frame){0}, GB_NEVER))
        continue;
    unpacking = false;
    return NULL;
}

static bool leads_through_no_link(const upload *self)
{
    GB_AUTO_CLOSE int top = gb_open_beneath(self->workspace, self->path, O_PATH | O_DIRECTORY);
    return top >= 0 || errno == ENOENT;
}

int gb_trees_take(gb_keeper *keeper, json_t *request)
{
    const gb_guest *guest = &keeper->supervisor.guest;
    if (unpacking || keeper->setup.root || !guest->idle || !guest->filled ||
        !json_object_get(request, "path"))
        return -1;
    GB_AUTO(upload) *self = gb_alloc(sizeof *self);
    *self = (upload){guest->volume, &keeper->supervisor,
                     open(GB_VOLUME_WORKSPACE, O_PATH | O_DIRECTORY | O_CLOEXEC), .worker.fd = -1};
    int ends[2];
    if (!gb_path_decode(request, &self->path, &(gb_error){0}) || !leads_through_no_link(self) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return -1;
    self->worker = gb_link_over(ends[1], GB_CHUNK_SIZE);
    pthread_t thread;
    unpacking = true;
    if (pthread_create(&thread, NULL, serve, self) != 0) {
        unpacking = false;
        gb_close(&ends[0]);
        return -1;
    }
    pthread_detach(thread);
    self = NULL;
    return ends[0];
}
