#include "cli/copy/unpack.h"

#include "base/error.h"
#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define HEADER_BYTES_MAX (1 << 20) /* libarchive holds an entry's headers in memory */

typedef struct source {
    int fd;
    struct archive *archive;
    int64_t header_bytes; /* -1 within a file */
    char block[1 << 16];
} source;

static la_ssize_t read_block(struct archive *archive, void *context, const void **data)
{
    source *from = context;
    *data = from->block;
    ssize_t got = TEMP_FAILURE_RETRY(read(from->fd, from->block, sizeof from->block));
    if (from->header_bytes < 0 || (from->header_bytes += got) <= HEADER_BYTES_MAX)
        return got;
    archive_set_error(archive, EFBIG, "a header is longer than 1 MiB");
    return -1;
}

static bool fail_damaged(const source *from, gb_error *err)
{
    const char *detail = archive_error_string(from->archive);
    GB_AUTO_FREE char *shown = gb_printable(detail ? detail : "it ends too soon");
    return GB_FAIL(err, GB_INTERNAL, "the tree arrived damaged: %.200s", shown);
}

/* Less the "./" and "/" that tar adds, for free(). NULL if it leads outside the tree. */
static char *inner_path(const char *name)
{
    if (!name || *name == '/')
        return NULL;
    while (gb_starts_with(name, "./"))
        name += 2;
    size_t length = strcmp(name, ".") == 0 ? 0 : strlen(name) - gb_ends_with(name, "/");
    if ((length == 1 && *name == '.') || !gb_path_check(name, length, &(gb_error){0}))
        return NULL;
    return gb_copy_bytes(name, length);
}

/* Holes are refused, since a few bytes of them could fill the disk. */
static bool copy_bytes(source *from, int64_t size, const gb_sink *sink, gb_error *err)
{
    for (int64_t done = 0; done < size;) {
        const void *data;
        size_t got;
        la_int64_t offset;
        int status = archive_read_data_block(from->archive, &data, &got, &offset);
        if (status != ARCHIVE_OK && status != ARCHIVE_EOF)
            return fail_damaged(from, err);
        if (status == ARCHIVE_EOF || offset != done || got > (uint64_t)(size - done))
            return GB_FAIL(err, GB_BAD_REQUEST, "it is a sparse file");
        if (got && !sink->write(sink->context, data, got, err))
            return false;
        done += (int64_t)got;
    }
    return true;
}

static bool take_entry(source *from, struct archive_entry *header, const gb_sink *sink,
                       gb_error *err)
{
    const char *hard_link = archive_entry_hardlink(header);
    GB_AUTO_FREE char *path = inner_path(archive_entry_pathname(header));
    GB_AUTO_FREE char *original = inner_path(hard_link);
    mode_t kind = hard_link ? S_IFREG : archive_entry_filetype(header);
    const gb_tree_entry entry = {
        .path = path,
        .mode = kind | (archive_entry_perm(header) & ACCESSPERMS),
        .size = S_ISREG(kind) && !hard_link ? GB_MAX(archive_entry_size(header), 0) : 0,
        .modified = archive_entry_mtime(header),
        .target = S_ISLNK(kind) ? archive_entry_symlink(header) : original,
    };
    if (!path || (!*path && !S_ISDIR(kind)))
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE,
                       "its name is malformed, or leads outside the tree");
    if ((hard_link || S_ISLNK(kind)) && (!entry.target || !*entry.target))
        return GB_FAIL(err, GB_WORKSPACE_ESCAPE, "it is a link to no file of the copy");
    if (!S_ISREG(kind) && !S_ISDIR(kind) && !S_ISLNK(kind))
        return GB_FAIL(err, GB_BAD_REQUEST, "it is a pipe, socket or device");
    return !*path || (sink->begin(sink->context, &entry, err) &&
                      copy_bytes(from, entry.size, sink, err) && sink->end(sink->context, err));
}

static bool take_entries(source *from, const gb_sink *sink, gb_error *err)
{
    archive_read_support_format_tar(from->archive);
    if (archive_read_open(from->archive, from, NULL, read_block, NULL) != ARCHIVE_OK)
        return fail_damaged(from, err);
    for (size_t count = 0; count <= GB_TREE_ENTRIES_MAX; count++) {
        struct archive_entry *header;
        from->header_bytes = 0;
        int status = archive_read_next_header(from->archive, &header);
        from->header_bytes = -1;
        if (status == ARCHIVE_EOF)
            return true;
        /* A name beyond ASCII is a warning, and keeps its bytes. */
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_damaged(from, err);
        if (!take_entry(from, header, sink, err)) {
            const char *name = archive_entry_pathname(header);
            GB_AUTO_FREE char *shown = gb_printable(name ? name : "");
            return GB_WRAP(err, "%.400s", shown);
        }
    }
    return GB_FAIL(err, GB_TOO_LARGE, "the tree has more than %d entries", GB_TREE_ENTRIES_MAX);
}

bool gb_unpack_tar(int fd, const gb_sink *sink, gb_error *err)
{
    source from = {fd, .archive = archive_read_new()};
    bool whole = take_entries(&from, sink, err);
    archive_read_free(from.archive);
    for (from.header_bytes = 0; whole && from.header_bytes < HEADER_BYTES_MAX;) {
        ssize_t padding = TEMP_FAILURE_RETRY(read(fd, from.block, sizeof from.block));
        if (padding <= 0)
            break;
        from.header_bytes += padding;
    }
    return whole;
}
