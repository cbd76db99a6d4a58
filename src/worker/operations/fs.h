/* Operations on any path of a run's sandbox, as its user. Each is a call on the run that needs
 * sandbox.execute. The sandbox itself answers, so every result is EXTERNAL_UNTRUSTED. */
#ifndef GB_WORKER_OPERATIONS_FS_H
#define GB_WORKER_OPERATIONS_FS_H

#include "wire/fs.h"
#include "worker/calls/call.h"

#define GB_FS_LIST_DEFAULT 1000
#define GB_FS_LIST_MAX 10000

typedef struct gb_fs gb_fs;

/* Paths are escaped as names in results are, and a relative one starts at /workspace. */
typedef struct gb_fs_arguments {
    gb_fs_operation operation;
    const char *path; /* NULL is /workspace, for an operation that changes nothing */
    const char *to;   /* MOVE */
    const char *user; /* NULL for the usual one */
    unsigned flags;
    uint32_t mode;         /* WRITE, with GB_FS_SET_MODE */
    uint32_t depth, limit; /* LIST */
} gb_fs_arguments;

/* Each operation's name in the audit trail. */
extern const char gb_fs_call_names[GB_FS_OPERATION_COUNT][16];

/* Once this succeeds the path has been found usable, and the caller owes gb_fs_close. */
bool gb_fs_open(gb_worker *worker, const gb_caller *caller, const gb_fs_arguments *arguments,
                gb_fs **fs, gb_error *err);

/* Records the outcome. An upload that has no result yet is abandoned. */
void gb_fs_close(gb_fs *fs, gb_status outcome);

/* READ and PACK: the file, or the tar stream, until it gives 0 bytes. */
bool gb_fs_read(gb_fs *fs, char *data, size_t capacity, size_t *got, gb_error *err);

/* READ: the file's size and mode. */
const gb_fs_head *gb_fs_file(const gb_fs *fs);

/* WRITE and UNPACK: more of the file, or of the tar stream. */
bool gb_fs_upload(gb_fs *fs, const char *data, size_t size, gb_error *err);

/* WATCH: waits for a change. It gives NULL once the directory is gone. */
bool gb_fs_next_change(gb_fs *fs, json_t **change, gb_error *err);

/* Completes any operation but READ, PACK and WATCH. */
bool gb_fs_result(gb_fs *fs, json_t **result, gb_error *err);

#endif
