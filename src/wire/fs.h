/* The file service, between a worker and the process that the guest forks for one operation. The
 * frames are those of link.h, inside a stream that the keeper carries unread. The guest trusts the
 * worker, and the worker believes nothing.
 *
 * The worker sends a REQUEST, after USER if it names one. The guest ends with DONE, or at any
 * point with FAILED.
 *
 *   STAT, MKDIR, MOVE   ENTRY
 *   REMOVE              PROGRESS...
 *   READ                ENTRY, and as many bytes of DATA as it says
 *   WRITE               READY; the worker's DATA... and END; ENTRY
 *   LIST                READY, ENTRY...
 *   PACK                READY, ENTRY..., each file's followed by its DATA
 *   UNPACK              READY; the worker's ENTRY..., each file's followed by DATA... and END; DONE
 *   WATCH               READY, CHANGE...
 *
 * The guest lists a tree depth first, with each directory's names in ascending order, and gives an
 * entry's depth and last name alone. So no entry can lie outside the tree, or beneath a link.
 *
 * The keeper may answer an UNPACK in the guest's place (keeper/trees.h).
 *
 * GB_SERVICE_WRITES has the same frames, with the keeper in the worker's place. Each REQUEST has a
 * path from /workspace, and the name beside it that is to be renamed to it; with no such name the
 * path is a directory to make. The answer is DONE, with 1 for success. */
#ifndef GB_WIRE_FS_H
#define GB_WIRE_FS_H

#include "wire/link.h"

#include <errno.h>
#include <limits.h>

#define GB_FS_OPERATIONS_MAX 32  /* at a time in one sandbox; less than GB_PIDS_SLACK */
#define GB_FS_NO_SUCH_USER ESRCH /* in FAILED */
#define GB_FS_DEPTH_MAX 256
#define GB_FS_WATCHES_MAX 8192 /* directories of one WATCH */

typedef enum gb_fs_operation {
    GB_FS_STAT,
    GB_FS_MKDIR,
    GB_FS_MOVE,
    GB_FS_REMOVE,
    GB_FS_READ,
    GB_FS_WRITE,
    GB_FS_LIST,
    GB_FS_PACK,
    GB_FS_UNPACK,
    GB_FS_WATCH,
    GB_FS_OPERATION_COUNT,
} gb_fs_operation;

enum {
    GB_FS_REQUEST = 1, /* a record: the path, and where it is moved to */
    GB_FS_READY,
    GB_FS_ENTRY, /* a record: the name, and a link's target */
    GB_FS_DATA,
    GB_FS_END,
    GB_FS_PROGRESS, /* an operation with nothing to say is still at work */
    GB_FS_CHANGE,   /* a record: the path from the one that is watched */
    GB_FS_DONE,     /* a number: 1 if a listing leaves something out */
    GB_FS_FAILED,   /* a record: the path at fault, from the request's */
    GB_FS_USER,     /* an account, in a sandbox with root */
};

enum {
    GB_FS_RECURSIVE = 1,
    GB_FS_FOLLOW = 2,
    GB_FS_SET_MODE = 4,
    GB_FS_HARD_LINK = 8, /* an entry to unpack is another name for its target */
    /* With root: the user has root's access to every file, and still owns what it writes. */
    GB_FS_PRIVILEGED = 16,
    /* A link's entry has its target's type in `flags`, and a change describes what is there. */
    GB_FS_DETAILED = 32,
};

typedef struct gb_fs_head {
    uint32_t number; /* a gb_fs_operation, a gb_change_kind or an errno */
    uint32_t flags;
    uint32_t mode; /* an entry's has its type too */
    uint32_t depth;
    uint32_t uid, gid;
    uint64_t size; /* of a file; for LIST, the most entries */
    int64_t modified_ms;
} gb_fs_head;

/* On the wire it is the head and then both strings, each ending in a NUL. */
typedef struct gb_fs_record {
    gb_fs_head head;
    const char *name, *target; /* shorter than PATH_MAX; NULL is sent as empty */
} gb_fs_record;

void gb_fs_put(gb_link *link, uint8_t kind, const gb_fs_record *record);

/* The strings then point into the frame. */
bool gb_fs_take(const gb_frame *frame, gb_fs_record *record);

/* Whether it is relative, and each of its names fits and is neither empty, "." nor "..". */
bool gb_fs_is_clean(const char *path);

#endif
