/* Which regular files of a volume changed, at a cost that follows the changes. It runs in the
 * keeper, one call at a time. The tree is hostile and keeps moving.
 *
 * Events only say where to look (events.c). A round then visits the marked names, shallowest
 * first, and compares what is there with what was last reported (round.c, content.c). Whatever
 * moves during a round raises events of its own, and so is looked at again in the next. */
#ifndef GB_WORKSPACE_TRACKER_H
#define GB_WORKSPACE_TRACKER_H

#include "workspace/names.h"
#include "workspace/provenance.h"
#include "workspace/volume.h"

#include <pthread.h>
#include <sys/stat.h>

#define GB_EVENTS_BLOCK (32 * 1024)

typedef struct gb_tracker {
    int root; /* borrowed */
    int events;
    pid_t self;
    uint64_t workspace_bytes;
    gb_record *record;      /* borrowed */
    pthread_mutex_t *mutex; /* borrowed; a round lets go of it while it hashes a file */
    const gb_inode *hashing;
    const _Atomic int64_t *hash_until; /* this round's, or NULL */
    bool cut_listing_returned;
    bool adopting; /* this round is over a snapshot's files */
    gb_names names;
    size_t announced; /* names that events have added since the last round */
    uint32_t round;
    uint32_t losses;                /* how often events were lost */
    uint64_t data_left, holes_left; /* bytes that this round may still hash */
    _Alignas(uint64_t) char block[GB_EVENTS_BLOCK];
} gb_tracker;

gb_tracker *gb_tracker_new(const gb_volume_setup *setup, gb_record *record, pthread_mutex_t *mutex);
void gb_tracker_free(gb_tracker *tracker);

/* Turns the queued events into marks. Safe at any point of a round. */
void gb_tracker_absorb(gb_tracker *tracker);

/* Takes a write through the port as already reported. `file` is NULL for a link. */
void gb_tracker_accept(gb_tracker *tracker, const char *path, const gb_file_info *file,
                       const struct stat *status);

/* Takes a round's changes as never reported, but for those that later news has overtaken. */
void gb_tracker_take_back(gb_tracker *tracker, const gb_result *result);

/* One round. Two never overlap. */
bool gb_tracker_collect(gb_tracker *tracker, size_t limit, gb_result *result, gb_error *err);

/* Sets what a round may hash. Sets errno. */
bool gb_tracker_budget(gb_tracker *tracker);

/* Brings the content of a name's inode up to date. `status` is the regular file's, just taken.
 * Fails with errno, which is ENOENT if another file has taken the name. */
bool gb_tracker_refresh(gb_tracker *tracker, int directory, const gb_name *name,
                        const struct stat *status);

/* The content of the regular file that `fd` has open for reading, if it has been hashed and is
 * certain not to have changed since. Else NULL. It lasts until the tracker is next used. */
const gb_content *gb_tracker_recall(gb_tracker *tracker, int fd);

#endif
