/* Reading a real file. The digest, and so the provenance, is that of the bytes handed out. */
#include "base/digest.h"
#include "base/fd.h"
#include "base/lock.h"
#include "ports/values.h"
#include "workspace/files.h"

#include <errno.h>
#include <unistd.h>

#define BLOCK_SIZE (128 * 1024)

typedef struct file_reader {
    gb_file_reader port;
    gb_files *files;
    int fd;
    uint64_t offset;
    gb_digest *digest;       /* or NULL */
    char path[GB_PATH_SIZE]; /* resolved */
} file_reader;

static bool reader_read(gb_file_reader *port, void *data, size_t capacity, size_t *got,
                        gb_error *err)
{
    file_reader *reader = (file_reader *)port;
    gb_file_info *info = &port->info;
    size_t wanted = GB_MIN(capacity, info->size_bytes - reader->offset);
    ssize_t size = TEMP_FAILURE_RETRY(pread(reader->fd, data, wanted, (off_t)reader->offset));
    if (size < 0)
        return GB_FAIL_FILE(err, reader->path);
    if (size == 0 && wanted > 0)
        return GB_FAIL_PATH(err, GB_ARTIFACT_INTEGRITY, reader->path,
                            "shrank while it was read: stop its writer and try again");
    if (reader->digest)
        gb_digest_update(reader->digest, data, (size_t)size);
    reader->offset += (uint64_t)size;
    if (size == 0 && reader->digest && !*info->sha256) {
        gb_digest_finish(reader->digest, info->sha256);
        info->provenance = gb_record_find(&reader->files->record, reader->path, info->sha256);
    }
    *got = (size_t)size;
    return true;
}

static void reader_free(gb_file_reader *port)
{
    file_reader *reader = (file_reader *)port;
    gb_close(&reader->fd);
    gb_digest_free(reader->digest);
    free(reader);
}

bool gb_files_open_reader(gb_workspace *workspace, const char *path, bool hashed,
                          gb_file_reader **reader, gb_error *err)
{
    gb_files *files = (gb_files *)workspace;
    GB_AUTO_FREE file_reader *made = gb_alloc(sizeof *made);
    GB_AUTO_CLOSE int fd = -1;
    struct stat status;
    if (!gb_open_kind(files->root, path, GB_ENTRY_FILE, made->path, &fd, &status, err))
        return false;
    if ((uint64_t)status.st_size > files->size_max)
        return GB_FAIL_PATH(err, GB_TOO_LARGE, path,
                            "is a sparse file larger than the whole workspace: "
                            "pack it with `tar --sparse`");
    made->port = (gb_file_reader){
        .read = reader_read,
        .free = reader_free,
        .info = {.size_bytes = (uint64_t)status.st_size, .mode = status.st_mode & 0777},
    };
    made->files = files;
    made->fd = gb_take_fd(&fd);
    made->digest = hashed ? gb_digest_new() : NULL;
    *reader = &GB_TAKE(made)->port;
    return true;
}

/* Completes the info without reading, if change tracking knows these very bytes. */
static bool recall(file_reader *reader)
{
    gb_files *files = reader->files;
    gb_file_info *info = &reader->port.info;
    GB_LOCKED(&files->mutex);
    const gb_content *known = files->tracker ? gb_tracker_recall(files->tracker, reader->fd) : NULL;
    if (!known || known->size != info->size_bytes)
        return false;
    GB_SET_STRING(info->sha256, known->sha256);
    info->provenance = gb_record_find(&files->record, reader->path, info->sha256);
    return true;
}

bool gb_files_describe(gb_workspace *workspace, const char *path, gb_file_info *info, gb_error *err)
{
    GB_AUTO(gb_file_reader) *reader = NULL;
    if (!gb_files_open_reader(workspace, path, true, &reader, err))
        return false;
    GB_AUTO_FREE char *block = gb_resize(NULL, BLOCK_SIZE, 1);
    for (size_t got = !recall((file_reader *)reader); got > 0;)
        if (!reader_read(reader, block, BLOCK_SIZE, &got, err))
            return false;
    *info = reader->info;
    return true;
}
