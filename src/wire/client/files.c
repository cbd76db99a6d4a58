/* The workspace port of a sandbox, served by its keeper. */
#include "base/error.h"
#include "base/json.h"
#include "wire/client/client.h"
#include "wire/codec.h"

#include <string.h>

typedef struct remote {
    gb_workspace workspace;
    const gb_client *client;
    gb_handle handle;
} remote;

typedef struct remote_reader {
    gb_file_reader reader;
    gb_link link;
    int64_t deadline;
    gb_frame unread;
    uint64_t remaining;
    bool hashed, finished;
} remote_reader;

typedef struct remote_writer {
    gb_file_writer writer;
    gb_link link;
    int64_t deadline;
    uint64_t size;
} remote_writer;

/* Takes the reference to `request`. */
static bool begin(gb_workspace *workspace, const char *op, const char *path, json_t *request,
                  gb_link *link, int64_t *deadline, gb_error *err)
{
    const remote *self = (remote *)workspace;
    bool connected =
        gb_client_connect(self->client, "files", gb_client_about(&self->handle), link, err);
    json_object_set_new(request, "op", json_string(op));
    json_object_set_new(request, "path", gb_json_name(path));
    gb_wire_put(link, GB_WIRE_REQUEST, request);
    *deadline = gb_client_deadline(&self->handle);
    return connected;
}

static bool expect_info(gb_link *link, int64_t deadline, gb_file_info *info, gb_error *err)
{
    json_auto_t *reply = NULL;
    gb_file_info decoded;
    if (!gb_wire_expect(link, GB_WIRE_REPLY, deadline, &reply, err) ||
        !gb_file_info_decode(reply, &decoded, err))
        return false;
    *info = decoded;
    return true;
}

static bool resolve(gb_workspace *workspace, const char *path, char relative[GB_PATH_SIZE],
                    gb_error *err)
{
    GB_AUTO_LINK link;
    int64_t deadline;
    json_auto_t *reply = NULL;
    GB_AUTO_FREE char *resolved = NULL;
    return begin(workspace, "resolve", path, json_object(), &link, &deadline, err) &&
           gb_wire_expect(&link, GB_WIRE_REPLY, deadline, &reply, err) &&
           gb_path_decode(reply, &resolved, err) &&
           gb_set_string(relative, GB_PATH_SIZE, gb_path_from_root(resolved));
}

static bool describe(gb_workspace *workspace, const char *path, gb_file_info *info, gb_error *err)
{
    GB_AUTO_LINK link;
    int64_t deadline;
    return begin(workspace, "describe", path, json_object(), &link, &deadline, err) &&
           expect_info(&link, deadline, info, err);
}

static bool list(gb_workspace *workspace, const char *path, bool recursive, size_t limit,
                 gb_listing *listing, gb_error *err)
{
    GB_AUTO_LINK link;
    int64_t deadline;
    json_t *request = json_pack("{s:b, s:i}", "recursive", recursive, "limit", (int)limit);
    if (!begin(workspace, "list", path, request, &link, &deadline, err))
        return false;
    listing->entries = gb_resize(NULL, limit, sizeof *listing->entries);
    for (gb_frame frame; gb_wire_await(&link, deadline, &frame, err); listing->count++) {
        json_auto_t *message = NULL;
        bool is_entry = frame.kind == GB_WIRE_ITEM && listing->count < limit;
        if (!gb_wire_open(&frame, is_entry ? GB_WIRE_ITEM : GB_WIRE_REPLY, &message, err))
            return false;
        if (!is_entry) {
            listing->truncated = json_is_true(json_object_get(message, "truncated"));
            return true;
        }
        if (!gb_entry_decode(message, &listing->entries[listing->count], err))
            return false;
    }
    return false;
}

/* Callers take the size for the length of the bytes that passed, so it must be that. */
static bool expect_last_info(gb_link *link, int64_t deadline, uint64_t size, bool hashed,
                             gb_file_info *info, gb_error *err)
{
    gb_file_info last;
    if (!expect_info(link, deadline, &last, err))
        return false;
    if (last.size_bytes != size || (hashed && !*last.sha256))
        return GB_FAIL(err, GB_INTERNAL, "the sandbox's account of a file does not fit its bytes");
    *info = last;
    return true;
}

static bool next_piece(remote_reader *self, gb_error *err)
{
    gb_file_info *info = &self->reader.info;
    if (self->remaining == 0) {
        self->finished = expect_last_info(&self->link, self->deadline, info->size_bytes,
                                          self->hashed, info, err);
        return self->finished;
    }
    gb_frame frame;
    if (!gb_wire_await(&self->link, self->deadline, &frame, err))
        return false;
    if (frame.kind != GB_WIRE_DATA || frame.size > self->remaining) {
        json_t *never;
        return gb_wire_open(&frame, GB_WIRE_ERROR, &never, err);
    }
    self->unread = frame;
    self->remaining -= frame.size;
    return true;
}

static bool read_bytes(gb_file_reader *reader, void *data, size_t capacity, size_t *got,
                       gb_error *err)
{
    remote_reader *self = (remote_reader *)reader;
    while (!self->unread.size && !self->finished)
        if (!next_piece(self, err))
            return false;
    *got = GB_MIN(capacity, self->unread.size);
    if (*got) {
        memcpy(data, self->unread.data, *got);
        self->unread.data += *got;
        self->unread.size -= *got;
    }
    return true;
}

static void free_reader(gb_file_reader *reader)
{
    gb_link_release(&((remote_reader *)reader)->link);
    free(reader);
}

static bool open_reader(gb_workspace *workspace, const char *path, bool hashed,
                        gb_file_reader **reader, gb_error *err)
{
    remote_reader *self = gb_alloc(sizeof *self);
    self->reader = (gb_file_reader){.read = read_bytes, .free = free_reader};
    GB_AUTO(gb_file_reader) *made = &self->reader;
    json_t *request = json_pack("{s:b}", "unhashed", !hashed);
    if (!begin(workspace, "read", path, request, &self->link, &self->deadline, err) ||
        !expect_info(&self->link, self->deadline, &made->info, err))
        return false;
    self->link.exact = true; /* so that no part of a frame is left over, to be moved */
    self->hashed = hashed;
    self->remaining = made->info.size_bytes;
    *reader = GB_TAKE(made);
    return true;
}

static bool write_bytes(gb_file_writer *writer, const void *data, size_t size, gb_error *err)
{
    remote_writer *self = (remote_writer *)writer;
    self->size += size;
    for (size_t done = 0; done < size; done += GB_CHUNK_SIZE) {
        gb_link_put(&self->link, GB_WIRE_DATA, 0, (const char *)data + done,
                    GB_MIN(size - done, GB_CHUNK_SIZE));
        /* A keeper that stops listening has said why. */
        json_t *never;
        if (!gb_link_drain(&self->link, self->deadline))
            return gb_wire_expect(&self->link, GB_WIRE_ERROR, self->deadline, &never, err);
    }
    return true;
}

static bool commit(gb_file_writer *writer, gb_file_info *info, gb_error *err)
{
    remote_writer *self = (remote_writer *)writer;
    gb_link_put(&self->link, GB_WIRE_END, 0, NULL, 0);
    return expect_last_info(&self->link, self->deadline, self->size, true, info, err);
}

static void free_writer(gb_file_writer *writer)
{
    gb_link_release(&((remote_writer *)writer)->link);
    free(writer);
}

static bool open_writer(gb_workspace *workspace, const char *path, const gb_write_options *options,
                        gb_file_writer **writer, gb_error *err)
{
    remote_writer *self = gb_alloc(sizeof *self);
    self->writer = (gb_file_writer){write_bytes, commit, free_writer};
    GB_AUTO(gb_file_writer) *made = &self->writer;
    json_auto_t *reply = NULL;
    json_t *request = json_pack("{s:i, s:i, s:i}", "provenance", options->provenance, "mode",
                                options->mode, "kind", options->kind);
    if (!begin(workspace, "write", path, request, &self->link, &self->deadline, err) ||
        !gb_wire_expect(&self->link, GB_WIRE_REPLY, self->deadline, &reply, err))
        return false;
    *writer = GB_TAKE(made);
    return true;
}

static void free_workspace(gb_workspace *workspace)
{
    free(workspace);
}

bool gb_client_workspace(gb_execution *port, const gb_handle *handle, gb_workspace **workspace,
                         gb_error *err)
{
    static const struct gb_workspace_methods methods = {
        resolve, describe, list, open_reader, open_writer, free_workspace,
    };
    (void)err;
    remote *self = gb_alloc(sizeof *self);
    *self = (remote){{&methods}, (gb_client *)port, *handle};
    *workspace = &self->workspace;
    return true;
}
