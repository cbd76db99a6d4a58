/* Raw bytes into and out of a workspace, streamed. */
#include "worker/calls/files.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/calls/admission.h"
#include "worker/calls/sandbox.h"
#include "worker/fronts/http/route.h"

#include <inttypes.h>
#include <string.h>

typedef struct transfer {
    char *path;
    gb_run_call *call;
    gb_workspace *workspace;
    gb_file_writer *writer;
    gb_file_reader *reader;
} transfer;

static void release(void *state, gb_status outcome)
{
    transfer *file = state;
    gb_file_writer_free(file->writer);
    gb_file_reader_free(file->reader);
    gb_workspace_free(file->workspace);
    if (file->call)
        gb_run_call_end(file->call, outcome);
    free(file->path);
    free(file);
}

static bool open_file(transfer *file, const gb_write_options *writing, gb_error *err)
{
    gb_workspace_free(GB_TAKE(file->workspace));
    return gb_run_call_workspace(file->call, &file->workspace, err) &&
           (writing ? gb_file_writer_open(file->workspace, file->path, writing, &file->writer, err)
                    : gb_file_reader_open(file->workspace, file->path, &file->reader, err));
}

/* Leaves an open transfer in the request's state. `writing` is NULL for a download. */
static bool start(gb_http_request *request, const gb_write_options *writing, gb_error *err)
{
    transfer *file = gb_alloc(sizeof *file);
    request->state = file;
    request->release = release;
    file->path = gb_unescape_name(request->parameters[1]);
    gb_caller caller;
    if (!gb_path_check(file->path, strlen(file->path), err) ||
        !gb_http_caller(request, &caller, err))
        return false;
    json_auto_t *audited = json_pack("{s:o}", "path", gb_json_name(file->path));
    if (!gb_run_call_begin(request->worker, &caller, request->route->call, audited, &file->call,
                           err))
        return false;
    uint64_t room = file->call->run.limits.workspace_bytes;
    if (request->body_bytes > room)
        return GB_FAIL(err, GB_TOO_LARGE,
                       "the file has %" PRIu64 " bytes and the workspace holds %" PRIu64
                       ": start a run with a higher limits.workspace_bytes",
                       request->body_bytes, room);
    return open_file(file, writing, err) ||
           (gb_run_call_recover(file->call, err) && open_file(file, writing, err)) ||
           gb_run_call_explain(file->call, err);
}

static bool check_mode(const gb_config *config, const json_t *value, gb_error *err)
{
    (void)config;
    const char *text = json_string_value(value);
    return (strlen(text) <= 4 && !text[strspn(text, "01234567")]) ||
           GB_FAIL(err, GB_BAD_REQUEST, "mode must be octal, such as 644 or 755");
}

static const char *const kinds[] = {"file", "directory", "symlink", NULL}; /* by gb_entry_kind */

static const gb_field upload_query[] = {
    {"mode", GB_STRING, .about = "Permission bits in octal, such as 755.", .optional = true,
     .check = check_mode},
    {"kind", GB_STRING, .about = "A directory has no body, and a symlink's body is its target.",
     .optional = true, .choices = kinds},
    {0},
};

static const gb_field upload_fields[] = {
    GB_FILE_SUMMARY_FIELDS,
    {"created", GB_BOOLEAN, .about = "False if something was there before."},
    {0},
};

static bool begin_upload(gb_http_request *request, gb_error *err)
{
    const char *mode = gb_member_text(request->query, "mode");
    const char *kind = gb_member_text(request->query, "kind");
    gb_write_options options = GB_INIT(gb_write_options, .provenance = GB_PROVENANCE_UNKNOWN,
                                       .mode = mode ? strtoul(mode, NULL, 8) & 0777 : 0);
    while (kind && options.kind < GB_ENTRY_SYMLINK && strcmp(kinds[options.kind], kind) != 0)
        options.kind++;
    return start(request, &options, err);
}

static bool receive(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    const transfer *file = request->state;
    return gb_file_writer_write(file->writer, data, size, err) ||
           gb_run_call_explain(file->call, err);
}

static bool commit(gb_http_request *request, gb_error *err)
{
    const transfer *file = request->state;
    gb_file_info info;
    if (!gb_file_writer_commit(file->writer, &info, err))
        return gb_run_call_explain(file->call, err);
    json_t *reply = gb_file_summary(file->path, &info);
    json_object_set_new(reply, "created", json_boolean(info.created));
    return gb_reply_json(request, reply);
}

static bool read_piece(void *state, char *data, size_t capacity, size_t *got, gb_error *err)
{
    return gb_file_reader_read(((transfer *)state)->reader, data, capacity, got, err);
}

static bool download(gb_http_request *request, gb_error *err)
{
    if (!start(request, NULL, err))
        return false;
    transfer *file = request->state;
    const gb_file_info *info = gb_file_reader_info(file->reader);
    GB_AUTO_FREE char *mode = gb_format("%03o", info->mode & 0777);
    gb_reply_stream(request, GB_OCTET_STREAM, info->size_bytes, read_piece);
    gb_reply_header(request, "Content-Disposition", "attachment");
    gb_reply_header(request, "Glovebox-File-Mode", mode);
    return true;
}

const gb_route gb_routes_files[] = {
    {"PUT", "/v1/runs/{run}/files/{path}", "putFile",
     "Writes a file, whole or not at all, and makes its missing parents.", GB_SCOPE_WORKSPACE_WRITE,
     .call = "files.put", .query = upload_query, .reply = upload_fields, .begin = begin_upload,
     .receive = receive, .handle = commit},
    {"GET", "/v1/runs/{run}/files/{path}", "getFile",
     "Reads a file. The Glovebox-File-Mode header has its permission bits in octal.",
     GB_SCOPE_WORKSPACE_READ, .call = "files.get", .reply_type = GB_OCTET_STREAM,
     .handle = download},
    {0},
};
