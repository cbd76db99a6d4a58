#include "worker/common/tar.h"

#include "base/error.h"
#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define TAR_BLOCK_SIZE 512

/* The library keeps all of an entry's headers, and a map of holes can be of any length. */
#define HEADER_BYTES_MAX (1024 * 1024)

struct gb_tar_writer {
    gb_fs_client *fs;
    gb_buffer *output; /* NULL once it is being freed */
    struct archive *archive;
    struct archive_entry *entry;
};

static la_ssize_t append_output(struct archive *archive, void *context, const void *data,
                                size_t size)
{
    (void)archive;
    const gb_tar_writer *writer = context;
    if (!writer->output)
        return -1;
    gb_buffer_append(writer->output, data, size);
    return (la_ssize_t)size;
}

/* GNU's format holds names as bytes, in whatever encoding. */
gb_tar_writer *gb_tar_writer_new(gb_fs_client *fs, gb_buffer *output)
{
    gb_tar_writer *writer = gb_alloc(sizeof *writer);
    *writer = (gb_tar_writer){fs, output, archive_write_new(), archive_entry_new()};
    if (!writer->archive || !writer->entry || archive_write_set_format_gnutar(writer->archive) ||
        archive_write_set_bytes_per_block(writer->archive, 0) ||
        archive_write_open(writer->archive, writer, NULL, append_output, NULL))
        abort(); /* out of memory */
    return writer;
}

void gb_tar_writer_free(gb_tar_writer *writer)
{
    if (!writer)
        return;
    writer->output = NULL;
    archive_write_free(writer->archive);
    archive_entry_free(writer->entry);
    free(writer);
}

/* No owner and no set-id bit comes out of a sandbox. */
static bool write_header(gb_tar_writer *writer)
{
    const gb_fs_client *fs = writer->fs;
    struct archive_entry *entry = archive_entry_clear(writer->entry);
    archive_entry_copy_pathname(entry, fs->path);
    archive_entry_set_mode(entry, fs->entry.mode & (S_IFMT | ACCESSPERMS));
    archive_entry_set_size(entry, (la_int64_t)fs->unread);
    archive_entry_set_mtime(entry, GB_MIN(fs->entry.modified_ms / 1000, UINT32_MAX), 0);
    if (*fs->target)
        archive_entry_copy_symlink(entry, fs->target);
    return archive_write_header(writer->archive, entry) == ARCHIVE_OK;
}

bool gb_tar_writer_step(gb_tar_writer *writer, gb_error *err)
{
    static const char mark[TAR_BLOCK_SIZE] = {[0 ... TAR_BLOCK_SIZE - 1] = '!'};
    gb_fs_client *fs = writer->fs;
    gb_frame data;
    bool written;
    if (fs->unread) {
        if (!gb_fs_receive(fs, &data, err))
            return false;
        written = archive_write_data(writer->archive, data.data, data.size) >= 0 &&
                  (fs->unread || archive_write_finish_entry(writer->archive) == ARCHIVE_OK);
    } else if (gb_fs_next(fs, err)) {
        written =
            fs->done ? archive_write_close(writer->archive) == ARCHIVE_OK : write_header(writer);
    } else {
        gb_buffer_append(writer->output, mark, sizeof mark);
        return false;
    }
    return written || GB_FAIL(err, GB_INTERNAL, "cannot write the archive");
}

typedef struct reader {
    int input;
    struct archive *archive;
    uint64_t allowance; /* of input */
    char block[GB_CHUNK_SIZE], data[GB_CHUNK_SIZE];
} reader;

static la_ssize_t read_input(struct archive *archive, void *context, const void **data)
{
    reader *self = context;
    *data = self->block;
    if (!self->allowance) {
        archive_set_error(archive, EFBIG, "an entry's headers are larger than 1 MiB");
        return -1;
    }
    ssize_t got = TEMP_FAILURE_RETRY(
        read(self->input, self->block, GB_MIN(sizeof self->block, self->allowance)));
    self->allowance -= (uint64_t)GB_MAX(got, 0);
    return got;
}

static bool fail_to_read(const reader *self, gb_error *err)
{
    const char *cause = archive_error_string(self->archive);
    GB_AUTO_FREE char *shown = gb_printable(cause ? cause : "it is damaged");
    return GB_FAIL(err, GB_BAD_REQUEST, "the body is not a whole, uncompressed tar archive: %.200s",
                   shown);
}

static bool refuse_entry(const char *name, const char *fault, gb_error *err)
{
    GB_AUTO_FREE char *shown = gb_printable(name);
    return GB_FAIL(err, GB_BAD_REQUEST, "the archive's entry %.300s %s", shown, fault);
}

/* Drops the empty names and "." that tar puts in. False unless what is left is clean, or empty. */
static bool tidy(const char *name, gb_buffer *path)
{
    GB_AUTO_FREE char *names = gb_copy_string(name);
    size_t depth = 0;
    gb_buffer_append_text(path, "");
    for (char *rest = names, *part; (part = strsep(&rest, "/"));)
        if (*part && strcmp(part, ".") != 0)
            gb_buffer_printf(path, "%s%s", depth++ ? "/" : "", part);
    return *name != '/' && path->length < PATH_MAX && depth < GB_FS_DEPTH_MAX &&
           (!depth || gb_fs_is_clean(path->data));
}

static bool send_file(reader *self, la_int64_t size, gb_fs_client *fs, gb_error *err)
{
    for (la_int64_t left = size, got; left > 0; left -= got) {
        size_t wanted = (size_t)GB_MIN(left, GB_CHUNK_SIZE);
        got = archive_read_data(self->archive, self->data, wanted);
        if (got < 0)
            return fail_to_read(self, err);
        if (got == 0) { /* The library stops before a hole at the file's end. */
            memset(self->data, 0, wanted);
            got = (la_int64_t)wanted;
        }
        if (!gb_fs_send_data(fs, self->data, (size_t)got, err))
            return false;
    }
    gb_fs_send_end(fs);
    return true;
}

static bool send_entry(reader *self, struct archive_entry *entry, gb_fs_client *fs, gb_error *err)
{
    GB_AUTO_BUFFER path = {0};
    GB_AUTO_BUFFER original = {0};
    const char *name = archive_entry_pathname(entry), *hard_link = archive_entry_hardlink(entry);
    mode_t mode = hard_link ? S_IFREG : archive_entry_mode(entry) & (S_IFMT | ACCESSPERMS);
    if (!name || !tidy(name, &path) || (!path.length && !S_ISDIR(mode)))
        return refuse_entry(name ? name : "", "must have a relative name, without .., that fits",
                            err);
    if (!path.length)
        return true;
    if (hard_link && (!tidy(hard_link, &original) || !original.length))
        return refuse_entry(name, "is a hard link to a name outside the archive", err);
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return refuse_entry(name, "is no file, directory or link", err);
    const char *target = S_ISLNK(mode) ? archive_entry_symlink(entry) : original.data;
    if (S_ISLNK(mode) && (!target || !*target || strlen(target) >= PATH_MAX))
        return refuse_entry(name, "is a link whose target is empty or too long", err);
    time_t modified = GB_MIN(GB_MAX(archive_entry_mtime(entry), 0), UINT32_MAX);
    gb_fs_head head = {
        .flags = hard_link ? GB_FS_HARD_LINK : 0, .mode = mode, .modified_ms = modified * 1000};
    return gb_fs_send_entry(fs, &(gb_fs_record){head, path.data, target}, err) &&
           (hard_link || !S_ISREG(mode) || send_file(self, archive_entry_size(entry), fs, err));
}

static bool send_entries(reader *self, gb_fs_client *fs, gb_error *err)
{
    if (archive_read_support_format_tar(self->archive) != ARCHIVE_OK ||
        archive_read_open(self->archive, self, NULL, read_input, NULL) != ARCHIVE_OK)
        return fail_to_read(self, err);
    for (struct archive_entry *entry;;) {
        self->allowance = HEADER_BYTES_MAX;
        int status = archive_read_next_header(self->archive, &entry);
        self->allowance = UINT64_MAX;
        if (status == ARCHIVE_EOF)
            break;
        /* It warns of a name that is not ASCII, and keeps its bytes. */
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_to_read(self, err);
        if (!send_entry(self, entry, fs, err))
            return false;
    }
    /* The library also takes the end of the input, between two entries, for the archive's. */
    if (archive_filter_bytes(self->archive, 0) == archive_read_header_position(self->archive)) {
        archive_set_error(self->archive, EINVAL, "it lacks the empty block that ends one");
        return fail_to_read(self, err);
    }
    while (TEMP_FAILURE_RETRY(read(self->input, self->block, sizeof self->block)) > 0)
        continue; /* tar pads its output */
    return true;
}

bool gb_tar_unpack(int input, gb_fs_client *fs, gb_error *err)
{
    GB_AUTO_FREE reader *self = gb_alloc(sizeof *self);
    self->input = input;
    self->allowance = HEADER_BYTES_MAX;
    self->archive = archive_read_new();
    if (!self->archive)
        abort(); /* out of memory */
    bool sent = send_entries(self, fs, err);
    archive_read_free(self->archive);
    return sent;
}
