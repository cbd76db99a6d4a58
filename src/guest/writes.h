/* The last steps of a workspace write, taken here so that the sandbox's kernel tells its watchers.
 * The keeper has put the new file beside its place, and checks the outcome itself.
 *
 * A watch on a file stays with that file when it is replaced, and programs such as `node --watch`
 * never watch the name again. So the guest keeps small replaced files open, and touches them at
 * each later write to their path. */
#ifndef GB_GUEST_WRITES_H
#define GB_GUEST_WRITES_H

#include "wire/relay.h"

#include <sys/types.h>

#define GB_REPLACED_FILES_MAX 256

typedef struct gb_replaced_file {
    char *path;
    int fd;
    off_t size;
} gb_replaced_file;

typedef struct gb_writes {
    gb_link keeper; /* of the latest write */
    size_t slot;
    gb_replaced_file replaced[GB_REPLACED_FILES_MAX]; /* the oldest first */
    size_t count;
    off_t bytes;
} gb_writes;

/* Answers with OPENED. */
void gb_writes_open(gb_writes *writes, gb_relay *relay, uint32_t id);

void gb_writes_watch(gb_writes *writes, gb_watches *watches);
void gb_writes_serve(gb_writes *writes, uid_t user, const gb_watches *watches);

/* Closes the replaced files, which frees their room. */
void gb_writes_forget(gb_writes *writes);

#endif
