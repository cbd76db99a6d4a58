/* Turning the frames of an upload (wire/fs.h) into files, in the guest or in the keeper. The tree
 * may change during any call, and no link in it is followed. Each function fails with errno. */
#ifndef GB_WIRE_FS_UNPACK_H
#define GB_WIRE_FS_UNPACK_H

#include "wire/fs.h"

#include <fcntl.h>

#define GB_CREATE (O_WRONLY | O_CREAT | O_EXCL)
#define GB_TEMPORARY_SIZE 32

/* For a tree that is unpacked outside the kernel whose processes may watch it. */
typedef struct gb_fs_watchers {
    void *context;
    bool (*may_exist)(void *context);
    /* Asks that kernel to rename `temporary`, which lies beside `path`, or if that is NULL to make
     * a directory and its parents. What it leaves undone is then done here. */
    void (*tell)(void *context, const char *path, const char *temporary);
} gb_fs_watchers;

/* UNPACK, from READY to the worker's DONE. The umask must be 0, and `watchers` may be NULL. */
bool gb_fs_unpack_into(gb_link *link, int top, const gb_fs_watchers *watchers,
                       char at_fault[PATH_MAX]);

/* Writes DATA to `fd`, until END. */
bool gb_fs_receive_file(gb_link *link, int fd);

void gb_name_temporary(char name[GB_TEMPORARY_SIZE]);

/* Removes a file, keeps errno, and returns false. */
bool gb_discard(int parent, const char *name);

/* Opens a directory for reading, unless `name` is a link to one. */
int gb_open_subdirectory(int parent, const char *name);

/* Opens the directory at the first `length` bytes of a clean path, and makes what is missing. */
int gb_descend(int top, const char *path, size_t length);

#endif
