#include "packer/records.h"

#include "base/error.h"
#include "base/fd.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>
#include <zstd.h>

#define BLOCK_SIZE (256 * 1024)
#define WINDOW_LOG_MAX 23 /* which bounds a reader's memory */
#define STORED_LEVEL 1    /* the sandbox is stopped meanwhile */
#define FAST_LEVEL (-100)

/* Little-endian. The name and then the data follow. */
typedef struct head {
    uint8_t kind, name_size;
    uint16_t mode;
    uint32_t data_size, uid, gid;
    uint64_t number, modified_seconds, accessed_seconds;
    uint32_t modified_nanoseconds, accessed_nanoseconds;
} head;

_Static_assert(sizeof(head) == 48, "a record's head has no padding");

struct gb_record_writer {
    int file;
    const gb_packer_task *task;
    ZSTD_CCtx *zstd;
    ZSTD_outBuffer out;
    uint64_t written;
    char block[BLOCK_SIZE];
};

gb_record_writer *gb_record_writer_new(int file, const gb_packer_task *task)
{
    gb_record_writer *writer = gb_alloc(sizeof *writer);
    writer->file = file;
    writer->task = task;
    writer->out = (ZSTD_outBuffer){writer->block, BLOCK_SIZE, 0};
    if (!(writer->zstd = ZSTD_createCCtx()))
        abort();
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel,
                           task->fast ? FAST_LEVEL : STORED_LEVEL);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, 1);
    return writer;
}

static bool write_block(gb_record_writer *writer, gb_error *err)
{
    const gb_packer_task *task = writer->task;
    size_t size = writer->out.pos;
    struct statfs disk;
    writer->out.pos = 0;
    if ((writer->written += size) > task->max_bytes)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "the snapshot would take more than the %" PRIu64
                       " bytes that it may: remove files that are not needed",
                       task->max_bytes);
    if (task->min_free_bytes && fstatfs(writer->file, &disk) == 0 &&
        disk.f_bavail * (uint64_t)disk.f_bsize < task->min_free_bytes + size)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "the disk under the executor's state_dir has no room for the snapshot");
    return gb_write_all(writer->file, writer->block, size) ||
           GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE,
                         "cannot write the snapshot under the executor's state_dir");
}

static bool put(gb_record_writer *writer, const void *data, size_t size, bool is_last,
                gb_error *err)
{
    ZSTD_inBuffer in = {data, size, 0};
    for (size_t left = is_last; in.pos < size || (is_last && left);) {
        left = ZSTD_compressStream2(writer->zstd, &writer->out, &in,
                                    is_last ? ZSTD_e_end : ZSTD_e_continue);
        if (ZSTD_isError(left))
            return GB_FAIL(err, GB_INTERNAL, "cannot compress: %s", ZSTD_getErrorName(left));
        if ((writer->out.pos == BLOCK_SIZE || is_last) && !write_block(writer, err))
            return false;
    }
    return true;
}

bool gb_record_write(gb_record_writer *writer, const gb_snapshot_record *record, gb_error *err)
{
    size_t name_size = record->name ? strlen(record->name) : 0;
    if (name_size > NAME_MAX || record->size > GB_RECORD_DATA_MAX)
        return GB_FAIL(err, GB_INTERNAL, "a name is too long for a snapshot");
    head first = {
        .kind = (uint8_t)record->kind,
        .name_size = (uint8_t)name_size,
        .mode = htole16((uint16_t)record->mode),
        .data_size = htole32((uint32_t)record->size),
        .uid = htole32(record->uid),
        .gid = htole32(record->gid),
        .number = htole64(record->number),
        .modified_seconds = htole64((uint64_t)record->modified.tv_sec),
        .accessed_seconds = htole64((uint64_t)record->accessed.tv_sec),
        .modified_nanoseconds = htole32((uint32_t)record->modified.tv_nsec),
        .accessed_nanoseconds = htole32((uint32_t)record->accessed.tv_nsec),
    };
    return put(writer, &first, sizeof first, false, err) &&
           put(writer, record->name, name_size, false, err) &&
           put(writer, record->data, record->size, record->kind == GB_RECORD_END, err);
}

void gb_record_writer_free(gb_record_writer *writer)
{
    if (writer)
        ZSTD_freeCCtx(writer->zstd);
    free(writer);
}

struct gb_record_reader {
    int file;
    off_t offset;
    ZSTD_DCtx *zstd;
    ZSTD_inBuffer in;
    bool frame_ended;
    char block[BLOCK_SIZE];
    char name[NAME_MAX + 1], data[GB_RECORD_DATA_MAX + 1];
};

bool gb_snapshot_damaged(const char *how, gb_error *err)
{
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "the snapshot is damaged: %s", how);
}

gb_record_reader *gb_record_reader_new(int file)
{
    gb_record_reader *reader = gb_alloc(sizeof *reader);
    reader->file = file;
    if (!(reader->zstd = ZSTD_createDCtx()))
        abort();
    ZSTD_DCtx_setParameter(reader->zstd, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
    return reader;
}

/* At the end of the file, the input stays empty. */
static bool refill(gb_record_reader *reader, gb_error *err)
{
    if (reader->in.pos < reader->in.size)
        return true;
    ssize_t got = pread(reader->file, reader->block, BLOCK_SIZE, reader->offset);
    if (got < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the snapshot");
    reader->offset += got;
    reader->in = (ZSTD_inBuffer){reader->block, (size_t)got, 0};
    return true;
}

/* Until `out` is full or the frame has ended. */
static bool decompress(gb_record_reader *reader, ZSTD_outBuffer *out, gb_error *err)
{
    while (out->pos < out->size && !reader->frame_ended) {
        if (!refill(reader, err))
            return false;
        size_t before = out->pos;
        size_t more = ZSTD_decompressStream(reader->zstd, out, &reader->in);
        if (ZSTD_isError(more))
            return gb_snapshot_damaged(ZSTD_getErrorName(more), err);
        reader->frame_ended = more == 0;
        if (more && !reader->in.size && out->pos == before)
            return gb_snapshot_damaged("it is cut short", err);
    }
    return true;
}

static bool take(gb_record_reader *reader, void *data, size_t size, gb_error *err)
{
    ZSTD_outBuffer out = {data, size, 0};
    return decompress(reader, &out, err) &&
           (out.pos == size || gb_snapshot_damaged("it is cut short", err));
}

static bool check_end(gb_record_reader *reader, gb_error *err)
{
    ZSTD_outBuffer out = {reader->data, 1, 0};
    return decompress(reader, &out, err) && refill(reader, err) &&
           ((!out.pos && !reader->in.size) || gb_snapshot_damaged("it goes on past its end", err));
}

static struct timespec time_of(uint64_t seconds, uint32_t nanoseconds)
{
    return (struct timespec){(time_t)le64toh(seconds), le32toh(nanoseconds)};
}

bool gb_record_read(gb_record_reader *reader, gb_snapshot_record *record, gb_error *err)
{
    head first;
    if (!take(reader, &first, sizeof first, err))
        return false;
    *record = (gb_snapshot_record){
        .kind = first.kind,
        .mode = le16toh(first.mode),
        .uid = le32toh(first.uid),
        .gid = le32toh(first.gid),
        .number = le64toh(first.number),
        .modified = time_of(first.modified_seconds, first.modified_nanoseconds),
        .accessed = time_of(first.accessed_seconds, first.accessed_nanoseconds),
        .name = reader->name,
        .data = reader->data,
        .size = le32toh(first.data_size),
    };
    if (record->size > GB_RECORD_DATA_MAX || record->mode > 07777 ||
        GB_MAX(record->modified.tv_nsec, record->accessed.tv_nsec) >= 1000000000)
        return gb_snapshot_damaged("a field is out of range", err);
    if (!take(reader, reader->name, first.name_size, err) ||
        !take(reader, reader->data, record->size, err))
        return false;
    reader->name[first.name_size] = reader->data[record->size] = '\0';
    if (strlen(reader->name) != first.name_size)
        return gb_snapshot_damaged("a name holds a NUL", err);
    return record->kind != GB_RECORD_END || check_end(reader, err);
}

void gb_record_reader_free(gb_record_reader *reader)
{
    if (reader)
        ZSTD_freeDCtx(reader->zstd);
    free(reader);
}
