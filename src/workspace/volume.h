/* The workspace of a live sandbox, as its keeper sees it: the workspace port, and which files
 * changed. Everything under `root` is hostile, and may change during any call. */
#ifndef GB_WORKSPACE_VOLUME_H
#define GB_WORKSPACE_VOLUME_H

#include <glovebox/workspace.h>

typedef struct gb_volume_setup {
    int root;    /* the directory that the sandbox sees as /workspace; empty at first */
    int staging; /* a directory of the same mount, out of the sandbox's view, for unfinished writes
                  */
    int events;  /* from gb_volume_watch */
    uint64_t workspace_bytes;
    uint64_t inodes_max;
} gb_volume_setup;

/* Watches the whole filesystem that holds `directory`. It needs root; using the result does not. */
bool gb_volume_watch(int directory, int *events, gb_error *err);

/* Takes over the descriptors. New files belong to the caller's filesystem ids. The caller must own
 * the sandbox's files and hold CAP_DAC_OVERRIDE over them, must ignore SIGIO, and must be the only
 * process with its pid in the events. */
gb_workspace *gb_volume_open(const gb_volume_setup *setup);

/* Somebody inside the sandbox who takes the last steps of a write, since its kernel tells watchers
 * only of what it did itself. The volume serves one write at a time, and does whatever is left
 * undone. */
typedef struct gb_volume_guest {
    bool (*begin)(void); /* false if nobody needs to hear of this write, or nobody can be asked */
    /* To rename `temporary`, which lies beside `path`, or if that is NULL to make a directory and
     * its parents. Returns whether the guest claims to have done so. */
    bool (*ask)(const char *path, const char *temporary);
    void (*end)(void);
} gb_volume_guest;

/* `guest` must outlive the volume. */
void gb_volume_write_through(gb_workspace *volume, const gb_volume_guest *guest);

/* Asks that guest for one step of a write that is not the port's own. */
void gb_volume_ask_guest(gb_workspace *volume, const char *path, const char *temporary);

/* Takes in the events so far, unless that would mean waiting. Cheap; calling it often keeps the
 * kernel's queue from overflowing, which would cost a full scan. Returns true if it is certain that
 * nothing has changed. */
bool gb_volume_absorb(gb_workspace *volume);

/* Fills the result's files_changed fields with at most `limit` changes since the last call. Calls
 * must not overlap. Another thread may set `hash_until`, which can be NULL, to a deadline. Large
 * files are then listed with no digest, and again with one by a later call. */
bool gb_volume_changes(gb_workspace *volume, size_t limit, const _Atomic int64_t *hash_until,
                       gb_result *result, gb_error *err);

/* Before any of those calls: takes the files that are there as already reported. It hashes only
 * small ones, so a large one counts as modified once it is touched or opened for writing. */
bool gb_volume_adopt(gb_workspace *volume, gb_error *err);

/* Has the next call list these changes again, since nobody saw them. */
void gb_volume_take_back(gb_workspace *volume, const gb_result *result);

/* Resolves a checked path that must be a directory, to one that is relative to the root.
 * GB_TOOL_VALIDATION, with its name, if it is not one. */
bool gb_volume_find_directory(gb_workspace *volume, const char *path, char resolved[GB_PATH_SIZE],
                              gb_error *err);

#endif
