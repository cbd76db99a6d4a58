/* The guest's end of wire/fs.h. It runs as the user, in a process that ends with the operation. */
#ifndef GB_GUEST_FS_H
#define GB_GUEST_FS_H

#include "wire/fs.h"

#include <sys/stat.h>

/* Takes the ids of the user that the worker names, which is empty for the usual one. */
typedef bool gb_fs_become(const void *context, const char *user, bool privileged);

void gb_fs_serve(int socket, gb_fs_become *become, const void *context);

/* The rest is for the files that hold operations. Each function fails with errno. */

typedef struct gb_fs_service {
    gb_link link;
    gb_fs_head request;
    char path[PATH_MAX], to[PATH_MAX];
    char at_fault[PATH_MAX]; /* from `path` */
    bool truncated;
} gb_fs_service;

/* Sends all that is queued, with a frame of this kind and no bytes unless that is 0. */
bool gb_fs_flush(gb_fs_service *self, uint8_t kind);

/* Takes the worker's next frame. */
bool gb_fs_await(gb_fs_service *self, gb_frame *frame);

gb_fs_head gb_fs_head_of(const struct stat *status);

/* Notes where an operation on a tree has failed, and returns false. */
bool gb_fs_blame(gb_fs_service *self, const char *path);

bool gb_fs_write(gb_fs_service *self);  /* fs_upload.c */
bool gb_fs_unpack(gb_fs_service *self); /* fs_upload.c */
bool gb_fs_watch(gb_fs_service *self);  /* fs_watch.c */

#endif
