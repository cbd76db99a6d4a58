/* The workspace port over real files, for a plain directory and for a sandbox's volume. It runs in
 * the library's user or in the keeper, and trusts nothing under `root`. */
#ifndef GB_WORKSPACE_FILES_H
#define GB_WORKSPACE_FILES_H

#include "ports/adapter.h"
#include "workspace/beneath.h"
#include "workspace/provenance.h"
#include "workspace/tracker.h"

/* Starts the name of each unfinished write. */
#define GB_STAGED_PREFIX ".glovebox-staged-"

typedef struct gb_files {
    gb_workspace port;
    int root;
    int staging;       /* `root` itself for a plain directory */
    uint64_t size_max; /* of a file that can be read; only a sparse one is larger */
    gb_record record;
    pthread_mutex_t mutex;        /* held to commit a write, and to use the tracker */
    gb_tracker *tracker;          /* NULL for a plain directory */
    const gb_volume_guest *guest; /* or NULL */
} gb_files;

/* Takes over the descriptors. */
gb_files *gb_files_new(int root, int staging, uint64_t size_max, gb_provenance unrecorded);

/* Methods of the port. */
bool gb_files_list(gb_workspace *workspace, const char *path, bool recursive, size_t limit,
                   gb_listing *listing, gb_error *err);
bool gb_files_describe(gb_workspace *workspace, const char *path, gb_file_info *info,
                       gb_error *err);
bool gb_files_open_reader(gb_workspace *workspace, const char *path, bool hashed,
                          gb_file_reader **reader, gb_error *err);
bool gb_files_open_writer(gb_workspace *workspace, const char *path,
                          const gb_write_options *options, gb_file_writer **writer, gb_error *err);

#endif
