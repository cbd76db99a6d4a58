/* What passes between the executor and glovebox-packer, which turns a sandbox's files into a
 * snapshot's stream, or back. The packer reads what a sandbox wrote, so root takes only its exit
 * status. What it writes to its standard error is passed on to the client as text, unread. */
#ifndef GB_WIRE_PACKER_H
#define GB_WIRE_PACKER_H

#include <glovebox/api.h>

/* It starts as id 0 of a user namespace that maps the guest's ids, as process 1, with no network.
 * Its standard input is a file that holds one gb_packer_task. */
enum {
    GB_PACKER_STREAM_FD = 3, /* a file */
    GB_PACKER_VOLUME_FD,
    GB_PACKER_ROOT_FD,   /* with root: the merged view */
    GB_PACKER_IMAGE_FD,  /* with root, to pack: the image alone */
    GB_PACKER_MEMORY_FD, /* with memory: the directory of its files */
    GB_PACKER_FD_COUNT,
};

/* Where a snapshot was taken, or where it is being restored. */
typedef struct gb_snapshot_origin {
    char image[GB_SHA256_SIZE + 7];
    bool root;
    /* These three matter only to memory. */
    char runtime[GB_SHA256_SIZE], processor[GB_SHA256_SIZE];
    uint32_t channel;
} gb_snapshot_origin;

typedef struct gb_packer_task {
    bool unpack, memory;
    gb_snapshot_origin origin;
    bool has_memory; /* to unpack a copy: its files are there already */
    /* To pack. */
    bool fast;
    uint64_t max_bytes;
    uint64_t min_free_bytes; /* that the stream must leave on its disk */
} gb_packer_task;

/* Each but the first comes with its reason. Any other status is a failure of the host's. */
typedef enum gb_packer_status {
    GB_PACKER_DONE,
    GB_PACKER_WITHOUT_MEMORY = 10, /* all else is unpacked */
    GB_PACKER_REJECTED,
    GB_PACKER_TOO_LARGE,
    GB_PACKER_NO_ROOM, /* on the host */
} gb_packer_status;

#endif
