/* A snapshot's stream as a sequence of records, in one zstd frame with a checksum. This is a stored
 * format, which docs/snapshot-format.md describes. The reader trusts nothing. */
#ifndef GB_PACKER_RECORDS_H
#define GB_PACKER_RECORDS_H

#include "base/memory.h"
#include "wire/packer.h"

#include <glovebox/error.h>
#include <time.h>

#define GB_SNAPSHOT_FORMAT 1
#define GB_SNAPSHOT_MAGIC "glovebox-snapshot"
#define GB_RECORD_DATA_MAX (256 * 1024)
#define GB_SNAPSHOT_DEPTH_MAX 1000 /* of directories in one another */

#define GB_TREE_WORKSPACE "workspace"
#define GB_TREE_TMP "tmp"
#define GB_TREE_ROOT "root"
#define GB_TREE_MEMORY "memory"

typedef enum gb_record_kind {
    GB_RECORD_HEADER = 1, /* number: the format; data: the origin, as JSON */
    GB_RECORD_DIRECTORY,  /* what follows is inside it; outside any, it names a tree */
    GB_RECORD_UP,
    GB_RECORD_FILE,    /* number: its size */
    GB_RECORD_DATA,    /* of that file; number: the offset. What has none is a hole. */
    GB_RECORD_SYMLINK, /* data: its target */
    GB_RECORD_LINK,    /* data: the path of an earlier entry, from the top of the tree */
    GB_RECORD_FIFO,
    GB_RECORD_SOCKET,
    GB_RECORD_REMOVE,
    GB_RECORD_END,
} gb_record_kind;

typedef struct gb_snapshot_record {
    gb_record_kind kind;
    uint32_t mode, uid, gid;
    uint64_t number;
    struct timespec modified, accessed;
    const char *name; /* NULL is written as empty */
    const char *data; /* when read, a NUL follows, and both last until the next read */
    size_t size;
} gb_snapshot_record;

typedef struct gb_record_writer gb_record_writer;

/* Fails with GB_QUOTA_EXCEEDED past the task's max_bytes, and GB_EXECUTION_UNAVAILABLE for want of
 * disk. The record END also ends the frame. */
gb_record_writer *gb_record_writer_new(int file, const gb_packer_task *task);
bool gb_record_write(gb_record_writer *writer, const gb_snapshot_record *record, gb_error *err);
void gb_record_writer_free(gb_record_writer *writer);
GB_DEFINE_AUTO(gb_record_writer)

typedef struct gb_record_reader gb_record_reader;

/* It reads the file from its start, and leaves its offset alone. The record END is given only once
 * the checksum is right and nothing follows. */
gb_record_reader *gb_record_reader_new(int file);
bool gb_record_read(gb_record_reader *reader, gb_snapshot_record *record, gb_error *err);
void gb_record_reader_free(gb_record_reader *reader);
GB_DEFINE_AUTO(gb_record_reader)

/* Fails with GB_EXECUTION_REJECTED. */
bool gb_snapshot_damaged(const char *how, gb_error *err);

#endif
