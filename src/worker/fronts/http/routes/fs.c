/* Any path of a sandbox, as its user sees it. */
#include "worker/operations/fs.h"
#include "base/error.h"
#include "worker/calls/tool.h"
#include "worker/fronts/http/events.h"

#include <string.h>

#define TAR_TYPE "application/x-tar"
#define PATH_BYTES_MAX (4 * PATH_MAX) /* with every byte escaped */

static const char *const flag_values[] = {"true", "false", NULL};
static const char *const kinds[] = {"file", "directory", "symlink", "other", NULL};

static bool check_mode(const gb_config *config, const json_t *value, gb_error *err)
{
    (void)config;
    char *end;
    return (strtoul(json_string_value(value), &end, 8) <= 0777 && !*end) ||
           GB_FAIL(err, GB_BAD_REQUEST, "mode must be octal and at most 777, such as 644 or 755");
}

// clang-format off
#define FLAG_FIELD(name, text) \
    {name, GB_STRING, .about = (text), .optional = true, .choices = flag_values}
#define PLACE_FIELDS \
    {"path", GB_STRING, .optional = true, .maximum = PATH_BYTES_MAX, \
     .about = "Absolute, or from /workspace. Only what changes nothing may leave it out."}, \
    {"user", GB_STRING, .about = "Whose permissions apply.", .optional = true, .maximum = 64}
#define ENTRY_FIELDS \
    {"path", GB_STRING, .about = "Absolute."}, \
    {"kind", GB_STRING, .choices = kinds}, \
    {"size_bytes", .type = GB_INTEGER}, \
    {"mode", GB_INTEGER, .about = "Permission bits."}, \
    {"uid", .type = GB_INTEGER}, \
    {"gid", .type = GB_INTEGER}, \
    {"modified_at", .type = GB_STRING}, \
    {"link_target", GB_STRING, .nullable = true}
// clang-format on

static const gb_field plain_query[] = {PLACE_FIELDS, {0}};
static const gb_field put_query[] = {
    PLACE_FIELDS,
    {"mode", GB_STRING, .about = "Permission bits in octal.", .optional = true,
     .check = check_mode},
    {0},
};
static const gb_field recursive_query[] = {
    PLACE_FIELDS, FLAG_FIELD("recursive", "Takes in all that is beneath a directory."), {0}};
static const gb_field stat_query[] = {
    PLACE_FIELDS, FLAG_FIELD("follow", "Describes what a link leads to."), {0}};
static const gb_field list_query[] = {
    PLACE_FIELDS,
    {"depth", GB_INTEGER, .about = "How many levels to list; 1 by default.", .optional = true,
     .minimum = 1, .maximum = GB_FS_DEPTH_MAX},
    {"limit", GB_INTEGER, .about = "The most entries; 1000 by default.", .optional = true,
     .minimum = 1, .maximum = GB_FS_LIST_MAX},
    {0},
};
static const gb_field move_query[] = {
    PLACE_FIELDS,
    {"to", GB_STRING, .about = "The new path, which is needed.", .optional = true,
     .maximum = PATH_BYTES_MAX},
    {0},
};

static const gb_field entry_fields[] = {ENTRY_FIELDS, {0}};
static const gb_field entry_reply[] = {ENTRY_FIELDS, GB_TRUST_FIELD, {0}};
static const gb_field delete_reply[] = {{"path", .type = GB_STRING}, GB_TRUST_FIELD, {0}};
static const gb_field list_reply[] = {
    {"entries", GB_ARRAY, .element = &(const gb_field){.type = GB_OBJECT, .members = entry_fields}},
    {"truncated", GB_BOOLEAN, .about = "A limit was reached, or a directory could not be read."},
    GB_TRUST_FIELD,
    {0},
};
static const gb_field tree_reply[] = {
    {"entry_count", .type = GB_INTEGER},
    {"byte_count", GB_INTEGER, .about = "Of all the files."},
    GB_TRUST_FIELD,
    {0},
};

static unsigned flag_of(const json_t *query, const char *name, unsigned flag)
{
    const char *value = gb_member_text(query, name);
    return value && strcmp(value, "true") == 0 ? flag : 0;
}

/* A route's name in the audit trail says which operation it is. */
static bool open_operation(gb_http_request *request, const gb_caller *caller, gb_fs **fs,
                           gb_error *err)
{
    const json_t *query = request->query;
    const char *mode = gb_member_text(query, "mode");
    gb_fs_arguments arguments = {
        .path = gb_member_text(query, "path"),
        .to = gb_member_text(query, "to"),
        .user = gb_member_text(query, "user"),
        .flags = flag_of(query, "recursive", GB_FS_RECURSIVE) |
                 flag_of(query, "follow", GB_FS_FOLLOW) | (mode ? GB_FS_SET_MODE : 0),
        .mode = mode ? (uint32_t)strtoul(mode, NULL, 8) : 0,
        .depth = (uint32_t)gb_member_number(query, "depth", 1),
        .limit = (uint32_t)gb_member_number(query, "limit", GB_FS_LIST_DEFAULT),
    };
    while (gb_fs_call_names[arguments.operation] != request->route->call)
        arguments.operation++;
    return gb_fs_open(request->worker, caller, &arguments, fs, err);
}

static void release(void *fs, gb_status outcome)
{
    gb_fs_close(fs, outcome);
}

static bool begin(gb_http_request *request, gb_error *err)
{
    gb_caller caller;
    gb_fs *fs;
    if (!gb_http_caller(request, &caller, err) || !open_operation(request, &caller, &fs, err))
        return false;
    request->state = fs;
    request->release = release;
    return true;
}

static bool receive(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    return gb_fs_upload(request->state, data, size, err);
}

static bool finish(gb_http_request *request, gb_error *err)
{
    json_t *result;
    return gb_fs_result(request->state, &result, err) && gb_reply_json(request, result);
}

static bool perform(gb_http_request *request, gb_error *err)
{
    return begin(request, err) && finish(request, err);
}

static bool read_piece(void *fs, char *data, size_t capacity, size_t *got, gb_error *err)
{
    return gb_fs_read(fs, data, capacity, got, err);
}

static bool label_untrusted(gb_http_request *request)
{
    gb_reply_header(request, "Glovebox-Trust", gb_trust_names[GB_TRUST_EXTERNAL_UNTRUSTED]);
    return true;
}

static bool reply_with_download(gb_http_request *request, uint64_t size)
{
    gb_reply_stream(request, request->route->reply_type, size, read_piece);
    gb_reply_header(request, "Content-Disposition", "attachment");
    return label_untrusted(request);
}

static bool get_file(gb_http_request *request, gb_error *err)
{
    if (!begin(request, err))
        return false;
    const gb_fs_head *file = gb_fs_file(request->state);
    GB_AUTO_FREE char *mode = gb_format("%03o", file->mode & 0777);
    reply_with_download(request, file->size);
    gb_reply_header(request, "Glovebox-File-Mode", mode);
    return true;
}

static bool get_tree(gb_http_request *request, gb_error *err)
{
    return begin(request, err) && reply_with_download(request, GB_SIZE_UNKNOWN);
}

static bool send_changes(gb_http_request *request, const gb_caller *caller, gb_event_stream *stream,
                         gb_error *err)
{
    gb_fs *fs;
    if (!open_operation(request, caller, &fs, err))
        return false;
    bool sound = true;
    json_t *data = json_object();
    for (const char *event = "ready"; data; event = "change") {
        json_auto_t *sent = GB_TAKE(data);
        if (gb_event_stream_send_json(stream, event, sent))
            sound = gb_fs_next_change(fs, &data, err);
    }
    /* To hang up is how a client ends a watch. */
    bool hung_up =
        !sound && err->status == GB_EXECUTION_UNAVAILABLE && gb_cancel_fired(caller->cancel);
    gb_fs_close(fs, sound || hung_up ? GB_OK : err->status);
    return sound;
}

static bool watch(gb_http_request *request, gb_error *err)
{
    return gb_reply_events(request, send_changes, err) && label_untrusted(request);
}

#define CALL(operation) GB_SCOPE_SANDBOX_EXECUTE, .call = gb_fs_call_names[operation]

const gb_route gb_routes_fs[] = {
    {"GET", "/v1/runs/{run}/fs", "fsGet",
     "Reads a regular file. The Glovebox-File-Mode header has its permission bits in octal.",
     CALL(GB_FS_READ), .query = plain_query, .reply_type = GB_OCTET_STREAM, .handle = get_file},
    {"PUT", "/v1/runs/{run}/fs", "fsPut", "Writes a file in place, and makes its missing parents.",
     CALL(GB_FS_WRITE), .query = put_query, .reply = entry_reply, .begin = begin,
     .receive = receive, .handle = finish},
    {"DELETE", "/v1/runs/{run}/fs", "fsDelete", "Removes a file, a link or a directory.",
     CALL(GB_FS_REMOVE), .query = recursive_query, .reply = delete_reply, .handle = perform},
    {"GET", "/v1/runs/{run}/fs/stat", "fsStat", "Describes what is at a path.", CALL(GB_FS_STAT),
     .query = stat_query, .reply = entry_reply, .handle = perform},
    {"GET", "/v1/runs/{run}/fs/list", "fsList", "Lists a directory, depth first and by name.",
     CALL(GB_FS_LIST), .query = list_query, .reply = list_reply, .handle = perform},
    {"POST", "/v1/runs/{run}/fs/mkdir", "fsMkdir", "Makes a directory and its missing parents.",
     CALL(GB_FS_MKDIR), .query = plain_query, .reply = entry_reply, .handle = perform},
    {"POST", "/v1/runs/{run}/fs/move", "fsMove", "Renames a file, a link or a directory.",
     CALL(GB_FS_MOVE), .query = move_query, .reply = entry_reply, .handle = perform},
    {"GET", "/v1/runs/{run}/fs/watch", "fsWatch",
     "Sends the event ready, and then the event change, with path and change, for each one.",
     CALL(GB_FS_WATCH), .query = recursive_query, .reply_type = GB_EVENT_STREAM, .handle = watch},
    {"GET", "/v1/runs/{run}/fs/tree", "fsGetTree", "Reads a directory's contents as a tar stream.",
     CALL(GB_FS_PACK), .query = plain_query, .reply_type = TAR_TYPE, .handle = get_tree},
    {"PUT", "/v1/runs/{run}/fs/tree", "fsPutTree",
     "Unpacks a tar stream into a directory, which it makes if need be.", CALL(GB_FS_UNPACK),
     .query = plain_query, .reply = tree_reply, .begin = begin, .receive = receive,
     .handle = finish},
    {0},
};
