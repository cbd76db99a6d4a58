/* The worker's end of wire/fs.h. All that it hands on has been checked, and is within the limits.
 */
#ifndef GB_WIRE_CLIENT_FS_H
#define GB_WIRE_CLIENT_FS_H

#include "wire/fs.h"

#include <glovebox/execution.h>

/* Of one operation. */
#define GB_FS_ENTRIES_MAX 1000000
#define GB_FS_BYTES_MAX (UINT64_C(64) << 30)

typedef struct gb_fs_client {
    gb_link link;   /* to the keeper, whose DATA carries `frames` */
    gb_link frames; /* with no socket */
    const gb_cancel *cancel;
    const char *user; /* set it before the request, for a sandbox with root; NULL for the usual */
    gb_fs_operation operation;
    char top[PATH_MAX]; /* the request's path */

    /* The latest entry or change. Its path is from `top`, and is clean or else empty. */
    gb_fs_head entry;
    char path[PATH_MAX], target[PATH_MAX];
    uint64_t unread; /* of its bytes */

    uint64_t entry_count, byte_count;
    bool done, truncated;
} gb_fs_client;

#define GB_NO_FS_CLIENT ((gb_fs_client){.link.fd = -1, .frames.fd = -1})

void gb_fs_client_release(gb_fs_client *self);

/* Sends the request over `link`, which the caller has connected. It waits for the first answer: the
 * one entry of STAT, MKDIR, MOVE and READ, the end of REMOVE, or else READY. `cancel` ends any
 * wait, and so does a minute of silence from any operation but WATCH. */
bool gb_fs_begin(gb_fs_client *self, const gb_fs_record *request, const gb_cancel *cancel,
                 gb_error *err);

/* Moves to the next entry of LIST or PACK, or the next change of WATCH, or else sets `done`. */
bool gb_fs_next(gb_fs_client *self, gb_error *err);

/* Gives some of the `unread` bytes, which last until the next call. */
bool gb_fs_receive(gb_fs_client *self, gb_frame *data, gb_error *err);

/* An upload: entries for UNPACK, whose names must be clean, and the bytes and end of each file. */
bool gb_fs_send_entry(gb_fs_client *self, const gb_fs_record *entry, gb_error *err);
bool gb_fs_send_data(gb_fs_client *self, const char *data, size_t size, gb_error *err);
void gb_fs_send_end(gb_fs_client *self);

/* Waits for `done`. It first completes an upload, and takes the entry of WRITE. */
bool gb_fs_finish(gb_fs_client *self, gb_error *err);

#endif
