#include "workspace/volume.h"

#include "base/fd.h"
#include "base/lock.h"
#include "workspace/files.h"

gb_workspace *gb_volume_open(const gb_volume_setup *setup)
{
    /* The filesystem rounds its quota, so leave a margin that no real file can cross. */
    uint64_t size_max = 2 * setup->workspace_bytes;
    gb_files *files =
        gb_files_new(setup->root, setup->staging, size_max, GB_PROVENANCE_SANDBOX_WRITTEN);
    files->tracker = gb_tracker_new(setup, &files->record);
    return &files->port;
}

void gb_volume_absorb(gb_workspace *volume)
{
    gb_files *files = (gb_files *)volume;
    GB_LOCKED(&files->mutex);
    gb_tracker_absorb(files->tracker);
}

bool gb_volume_changes(gb_workspace *volume, size_t limit, gb_result *result, gb_error *err)
{
    gb_files *files = (gb_files *)volume;
    GB_LOCKED(&files->mutex);
    return gb_tracker_collect(files->tracker, limit, result, err);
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
