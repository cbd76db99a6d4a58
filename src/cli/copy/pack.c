/* The sink that writes a tar stream. No owner and no set-id bit goes into it. */
#include "base/error.h"
#include "base/fd.h"
#include "cli/copy/sink.h"

#include <archive.h>
#include <archive_entry.h>

typedef struct packer {
    int fd; /* -1 once nothing more may be written */
    const char *top;
    struct archive *archive;
    int64_t left; /* of the current file */
    bool skipping;
} packer;

static la_ssize_t write_out(struct archive *archive, void *context, const void *data, size_t size)
{
    (void)archive;
    return gb_write_all(((const packer *)context)->fd, data, size) ? (la_ssize_t)size : -1;
}

static bool check(bool written, gb_error *err)
{
    return written || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write the tar stream");
}

static bool begin_entry(void *context, const gb_tree_entry *entry, gb_error *err)
{
    packer *self = context;
    GB_AUTO_FREE char *path = gb_sink_name(self->top, entry->path);
    GB_AUTO_FREE char *original = gb_sink_name(self->top, entry->target ? entry->target : "");
    self->left = entry->size;
    self->skipping = !*path;
    if (self->skipping)
        return true;
    struct archive_entry *header = archive_entry_new();
    archive_entry_copy_pathname(header, path);
    archive_entry_set_mode(header, entry->mode & (S_IFMT | ACCESSPERMS));
    archive_entry_set_size(header, entry->size);
    archive_entry_set_mtime(header, GB_MIN(GB_MAX(entry->modified, 0), UINT32_MAX), 0);
    if (S_ISLNK(entry->mode))
        archive_entry_copy_symlink(header, entry->target);
    else if (entry->target)
        archive_entry_copy_hardlink(header, original);
    bool written = check(archive_write_header(self->archive, header) == ARCHIVE_OK, err);
    archive_entry_free(header);
    return written;
}

static bool fail_resized(gb_error *err)
{
    return GB_FAIL(err, GB_BAD_REQUEST, "its size changed while it was copied");
}

static bool write_file(void *context, const void *data, size_t size, gb_error *err)
{
    packer *self = context;
    self->left -= (int64_t)size;
    return self->left < 0 ? fail_resized(err)
                          : check(archive_write_data(self->archive, data, size) >= 0, err);
}

static bool end_entry(void *context, gb_error *err)
{
    const packer *self = context;
    if (self->left)
        return fail_resized(err);
    return self->skipping || check(archive_write_finish_entry(self->archive) == ARCHIVE_OK, err);
}

static bool finish(void *context, gb_error *err)
{
    return check(archive_write_close(((packer *)context)->archive) == ARCHIVE_OK, err);
}

/* Freeing would pad an unfinished file, and end the stream as if it were whole. */
static void free_packer(void *context)
{
    packer *self = context;
    self->fd = -1;
    archive_write_free(self->archive);
    free(self);
}

/* GNU's format takes names as bytes, whatever the locale. */
gb_sink gb_tar_sink(int fd, const char *top)
{
    packer *self = gb_alloc(sizeof *self);
    *self = (packer){fd, top, .archive = archive_write_new()};
    archive_write_set_format_gnutar(self->archive);
    archive_write_set_bytes_per_block(self->archive, 0);
    archive_write_open(self->archive, self, NULL, write_out, NULL);
    return (gb_sink){begin_entry, write_file, end_entry, finish, free_packer, self};
}
