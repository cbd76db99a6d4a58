#include "workspace/files.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>

static bool resolve(gb_workspace *workspace, const char *path, char relative[GB_PATH_SIZE],
                    gb_error *err)
{
    return gb_resolve_beneath(((gb_files *)workspace)->root, path, true, relative, err);
}

static void files_free(gb_workspace *workspace)
{
    gb_files *files = (gb_files *)workspace;
    gb_tracker_free(files->tracker);
    gb_record_release(&files->record);
    if (files->staging != files->root)
        gb_close(&files->staging);
    gb_close(&files->root);
    free(files);
}

gb_files *gb_files_new(int root, int staging, uint64_t size_max, gb_provenance unrecorded)
{
    static const struct gb_workspace_methods methods = {
        .resolve = resolve,
        .describe = gb_files_describe,
        .list = gb_files_list,
        .open_reader = gb_files_open_reader,
        .open_writer = gb_files_open_writer,
        .free = files_free,
    };
    gb_files *files = gb_alloc(sizeof *files);
    *files = (gb_files){
        .port.methods = &methods,
        .root = root,
        .staging = staging,
        .size_max = size_max,
        .record = {.mutex = PTHREAD_MUTEX_INITIALIZER, .otherwise = unrecorded},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    return files;
}

bool gb_workspace_open_directory(const char *directory, gb_workspace **workspace, gb_error *err)
{
    int root = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return GB_FAIL_ERRNO(err, errno == ENOENT ? GB_NOT_FOUND : GB_CONFIGURATION,
                             "cannot open the workspace's directory");
    *workspace = &gb_files_new(root, root, UINT64_MAX, GB_PROVENANCE_UNKNOWN)->port;
    return true;
}
