#include "worker/releases.h"

#include "base/buffer.h"
#include "base/lock.h"
#include "worker/sandbox.h"

struct gb_releases {
    pthread_mutex_t lock;
    gb_buffer runs; /* of gb_run */
};

gb_releases *gb_releases_new(void)
{
    gb_releases *releases = gb_alloc(sizeof *releases);
    pthread_mutex_init(&releases->lock, NULL);
    return releases;
}

void gb_releases_free(gb_releases *releases)
{
    if (releases)
        gb_buffer_release(&releases->runs);
    free(releases);
}

void gb_releases_add(gb_worker *worker, const gb_run *run)
{
    GB_LOCKED(&worker->releases->lock);
    if (*run->sandbox.environment_id)
        gb_buffer_append(&worker->releases->runs, run, sizeof *run);
}

static gb_buffer take_all(gb_releases *releases)
{
    GB_LOCKED(&releases->lock);
    gb_buffer taken = releases->runs;
    releases->runs = (gb_buffer){0};
    return taken;
}

bool gb_releases_run(gb_worker *worker, gb_error *err)
{
    (void)err;
    GB_AUTO_BUFFER runs = take_all(worker->releases);
    for (size_t i = 0; i < runs.length / sizeof(gb_run) && !worker->stopping; i++)
        gb_run_release_sandbox(worker, (const gb_run *)runs.data + i);
    return true;
}
