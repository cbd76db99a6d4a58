#include "workspace/volume.h"

#include "base/fd.h"
#include "base/lock.h"
#include "ports/values.h"
#include "workspace/files.h"

gb_workspace *gb_volume_open(const gb_volume_setup *setup)
{
    /* The filesystem rounds its quota, so leave a margin that no real file can cross. */
    uint64_t size_max = 2 * setup->workspace_bytes;
    gb_files *files =
        gb_files_new(setup->root, setup->staging, size_max, GB_PROVENANCE_SANDBOX_WRITTEN);
    files->tracker = gb_tracker_new(setup, &files->record, &files->mutex);
    return &files->port;
}

void gb_volume_write_through(gb_workspace *volume, const gb_volume_guest *guest)
{
    ((gb_files *)volume)->guest = guest;
}

void gb_volume_ask_guest(gb_workspace *volume, const char *path, const char *temporary)
{
    gb_files *files = (gb_files *)volume;
    GB_LOCKED(&files->mutex);
    if (files->guest->begin()) {
        files->guest->ask(path, temporary);
        files->guest->end();
    }
}

bool gb_volume_absorb(gb_workspace *volume)
{
    gb_files *files = (gb_files *)volume;
    gb_tracker *tracker = files->tracker;
    if (pthread_mutex_trylock(&files->mutex) != 0)
        return false;
    gb_tracker_absorb(tracker);
    bool unchanged = !tracker->names.root.mark && !tracker->cut_listing_returned;
    pthread_mutex_unlock(&files->mutex);
    return unchanged;
}

bool gb_volume_changes(gb_workspace *volume, size_t limit, const _Atomic int64_t *hash_until,
                       gb_result *result, gb_error *err)
{
    gb_files *files = (gb_files *)volume;
    GB_LOCKED(&files->mutex);
    files->tracker->hash_until = hash_until;
    return gb_tracker_collect(files->tracker, limit, result, err);
}

bool gb_volume_adopt(gb_workspace *volume, gb_error *err)
{
    gb_tracker *tracker = ((gb_files *)volume)->tracker;
    GB_AUTO(gb_result) *nobodys = gb_alloc(sizeof *nobodys);
    tracker->adopting = true;
    bool adopted = gb_volume_changes(volume, 0, NULL, nobodys, err);
    tracker->adopting = false;
    return adopted;
}

void gb_volume_take_back(gb_workspace *volume, const gb_result *result)
{
    gb_files *files = (gb_files *)volume;
    GB_LOCKED(&files->mutex);
    gb_tracker_take_back(files->tracker, result);
}

bool gb_volume_find_directory(gb_workspace *volume, const char *path, char resolved[GB_PATH_SIZE],
                              gb_error *err)
{
    GB_AUTO_CLOSE int fd = -1;
    struct stat status;
    int root = ((gb_files *)volume)->root;
    return gb_open_kind(root, path, GB_ENTRY_DIRECTORY, resolved, &fd, &status, err) ||
           gb_fail_working_directory(err);
}
