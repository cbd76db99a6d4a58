/* Walking directories by descriptor, so that no link is followed. Failures set errno. */
#ifndef GB_GUEST_WALK_H
#define GB_GUEST_WALK_H

#include "base/strings.h"
#include "wire/fs.h"

#include <sys/stat.h>

typedef struct gb_walk_level {
    int directory;
    gb_strings names; /* in ascending order */
    size_t next;
    size_t path_length;
} gb_walk_level;

/* All zero before gb_walk_start. */
typedef struct gb_walk {
    gb_walk_level levels[GB_FS_DEPTH_MAX];
    uint32_t depth; /* of the entry at hand, from 1 */
    int parent;
    const char *name;
    struct stat status;
    char path[PATH_MAX]; /* from the top */
    bool leaving;        /* it is a directory that was entered, and this is its second visit */
    bool failed;
} gb_walk;

#define GB_AUTO_WALK GB_CLEANUP(gb_walk_release) gb_walk

bool gb_walk_start(gb_walk *walk, const char *top);
void gb_walk_release(gb_walk *walk);

/* Moves to the next entry, passing over those that have gone. False at the end, or with `failed`,
 * after which the walk can go on. */
bool gb_walk_next(gb_walk *walk);

/* Has the contents of the directory at hand come next. */
bool gb_walk_enter(gb_walk *walk);

#endif
