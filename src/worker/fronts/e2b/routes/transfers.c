/* Downloading a file, and uploading any number. */
#include "base/error.h"
#include "worker/fronts/e2b/accounts.h"
#include "worker/fronts/e2b/replies.h"
#include "worker/fronts/e2b/upload.h"

#include <string.h>

#define FILES_MAX 10000
#define PATH_BYTES_MAX (2 * 1024 * 1024) /* of all the files of an upload */

typedef struct transfer {
    gb_e2b_actor actor;
    gb_fs *fs; /* or NULL between files */
    gb_upload_reader *reader;
    json_t *written;
    size_t path_bytes;
    bool has_acted;
} transfer;

static void release(void *state, gb_status outcome)
{
    transfer *self = state;
    if (self->fs)
        gb_fs_close(self->fs, outcome);
    gb_upload_reader_free(self->reader);
    json_decref(self->written);
    gb_e2b_actor_release(&self->actor);
    free(self);
}

static bool begin_transfer(gb_http_request *request, gb_error *err)
{
    transfer *self = request->state = gb_alloc(sizeof *self);
    request->release = release;
    return gb_e2b_actor_open(request, &self->actor, err);
}

static bool read_piece(void *state, char *data, size_t capacity, size_t *got, gb_error *err)
{
    return gb_fs_read(((transfer *)state)->fs, data, capacity, got, err);
}

/* A browser may follow a signed URL, and must not show the bytes as a page of this origin. */
static bool download(gb_http_request *request, gb_error *err)
{
    if (!begin_transfer(request, err))
        return false;
    transfer *self = request->state;
    GB_AUTO_FREE char *path =
        gb_e2b_actor_path(&self->actor, gb_member_text(request->query, "path"));
    if (!gb_e2b_fs_open(&self->actor, (gb_fs_arguments){GB_FS_READ, .path = path}, &self->fs, err))
        return false;
    gb_reply_stream(request, GB_OCTET_STREAM, gb_fs_file(self->fs)->size, read_piece);
    gb_reply_header(request, "Content-Disposition", "attachment");
    return true;
}

/* Each file after the first counts as a request. */
static bool begin_file(void *context, const char *filename, gb_error *err)
{
    transfer *self = context;
    gb_http_request *request = self->actor.request;
    const char *named = gb_member_text(request->query, "path");
    named = named ? named : filename;
    if (!named || !*named)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "name the file by path in the query, or by a part's filename");
    GB_AUTO_FREE char *path = gb_e2b_actor_path(&self->actor, named);
    if (json_array_size(self->written) == FILES_MAX ||
        (self->path_bytes += strlen(path)) > PATH_BYTES_MAX)
        return GB_FAIL(err, GB_TOO_LARGE, "an upload holds up to %d files and 2 MiB of paths",
                       FILES_MAX);
    json_array_append_new(self->written, json_pack("{s:s, s:s, s:s}", "name", basename(path),
                                                   "type", "file", "path", path));
    return (!self->has_acted || gb_http_admit(request, 1, err)) &&
           gb_e2b_fs_open(&self->actor, (gb_fs_arguments){GB_FS_WRITE, .path = path}, &self->fs,
                          err);
}

static bool write_file(void *context, const char *data, size_t size, gb_error *err)
{
    return gb_fs_upload(((transfer *)context)->fs, data, size, err);
}

static bool end_file(void *context, gb_error *err)
{
    transfer *self = context;
    json_auto_t *entry = NULL;
    if (!gb_fs_result(self->fs, &entry, err))
        return false;
    gb_fs_close(GB_TAKE(self->fs), GB_OK);
    return self->has_acted = true;
}

static bool begin_upload(gb_http_request *request, gb_error *err)
{
    if (gb_http_has_header_prefix(request, "X-Metadata-"))
        return GB_FAIL(err, GB_BAD_REQUEST, "Glovebox does not keep the metadata of files");
    if (!begin_transfer(request, err))
        return false;
    transfer *self = request->state;
    self->written = json_array();
    return gb_upload_reader_open(
        gb_http_header(request, "Content-Type"), gb_http_header(request, "Content-Encoding"),
        (gb_upload_sink){self, begin_file, write_file, end_file}, &self->reader, err);
}

static bool receive(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    transfer *self = request->state;
    return gb_upload_reader_feed(self->reader, data, size, err) ||
           (self->has_acted && gb_e2b_fail_after_acting(err));
}

static bool finish_upload(gb_http_request *request, gb_error *err)
{
    transfer *self = request->state;
    return gb_upload_reader_finish(self->reader, err) &&
           gb_reply_json(request, GB_TAKE(self->written));
}

static const gb_field query[] = {GB_E2B_SIGNED_FIELDS, {0}};

const gb_route gb_e2b_routes_transfers[] = {
    {"GET", "/files", "e2bDownload", .credential = GB_E2B_SIGNED, .query = query,
     .handle = download},
    {"POST", "/files", "e2bUpload", .credential = GB_E2B_SIGNED, .query = query, .decodes = true,
     .begin = begin_upload, .receive = receive, .handle = finish_upload},
    {0},
};
