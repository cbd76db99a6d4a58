#include "keeper/files.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "ports/adapter.h"
#include "wire/protocol.h"

#include <string.h>

#define READ_SIZE (4 * GB_CHUNK_SIZE)

typedef struct operation {
    gb_workspace *volume;
    gb_supervisor *supervisor;
    gb_link client;
    json_t *request;
    char *path;
} operation;

static json_int_t number(const operation *self, const char *key)
{
    return json_integer_value(json_object_get(self->request, key));
}

static bool reply(operation *self, json_t *message)
{
    gb_wire_put(&self->client, GB_WIRE_REPLY, message);
    return true;
}

static bool resolve(operation *self, gb_error *err)
{
    char resolved[GB_PATH_SIZE];
    if (!gb_workspace_resolve(self->volume, self->path, strlen(self->path), resolved, err))
        return false;
    const char *relative = resolved + strlen(GB_WORKSPACE_ROOT);
    return reply(self, json_pack("{s:o}", "path", gb_json_name(relative + (*relative == '/'))));
}

static bool describe(operation *self, gb_error *err)
{
    gb_file_info info;
    return gb_workspace_describe(self->volume, self->path, &info, err) &&
           reply(self, gb_file_info_encode(&info));
}

static bool list(operation *self, gb_error *err)
{
    GB_AUTO(gb_listing) *listing = NULL;
    bool recursive = json_is_true(json_object_get(self->request, "recursive"));
    if (!gb_workspace_list(self->volume, self->path, recursive, (size_t)number(self, "limit"),
                           &listing, err))
        return false;
    for (size_t i = 0; i < listing->count; i++)
        gb_wire_put(&self->client, GB_WIRE_ITEM, gb_entry_encode(&listing->entries[i]));
    return reply(self, json_pack("{s:b}", "truncated", listing->truncated));
}

static bool read_file(operation *self, gb_error *err)
{
    GB_AUTO(gb_file_reader) *reader = NULL;
    bool unhashed = json_is_true(json_object_get(self->request, "unhashed"));
    if (!(unhashed ? gb_file_reader_open_unhashed : gb_file_reader_open)(self->volume, self->path,
                                                                         &reader, err))
        return false;
    reply(self, gb_file_info_encode(gb_file_reader_info(reader)));
    for (size_t got;;) {
        if (!gb_file_reader_read(reader, gb_link_reserve(&self->client, READ_SIZE), READ_SIZE, &got,
                                 err))
            return false;
        if (got == 0)
            return reply(self, gb_file_info_encode(gb_file_reader_info(reader)));
        gb_link_commit(&self->client, GB_WIRE_DATA, 0, got);
        if (!gb_link_drain(&self->client, GB_NEVER))
            return true;
    }
}

static bool take_file(operation *self, gb_error *err)
{
    GB_AUTO(gb_file_writer) *writer = NULL;
    gb_write_options options = GB_INIT(
        gb_write_options, .provenance = (gb_provenance)number(self, "provenance"),
        .mode = (uint32_t)number(self, "mode"), .kind = (gb_entry_kind)number(self, "kind"));
    if (!gb_file_writer_open(self->volume, self->path, &options, &writer, err))
        return false;
    reply(self, json_object());
    for (gb_frame frame; gb_wire_await(&self->client, GB_NEVER, &frame, err);) {
        gb_file_info info;
        if (frame.kind == GB_WIRE_END)
            return gb_file_writer_commit(writer, &info, err) &&
                   reply(self, gb_file_info_encode(&info));
        if (frame.kind != GB_WIRE_DATA)
            return GB_FAIL(err, GB_EXECUTION_REJECTED, "a write takes only data");
        if (!gb_file_writer_write(writer, frame.data, frame.size, err))
            return false;
    }
    return false;
}

static bool write_file(operation *self, gb_error *err)
{
    self->supervisor->uploads_begun++;
    bool written = take_file(self, err);
    self->supervisor->uploads_ended++;
    return written;
}

static const struct {
    const char *name;
    bool (*serve)(operation *self, gb_error *err);
} operations[] = {
    {"resolve", resolve}, {"describe", describe}, {"list", list},
    {"read", read_file},  {"write", write_file},
};

static bool dispatch(operation *self, gb_error *err)
{
    if (!gb_wire_expect(&self->client, GB_WIRE_REQUEST, GB_NEVER, &self->request, err) ||
        !gb_path_decode(self->request, &self->path, err))
        return false;
    const char *name = gb_json_string(json_object_get(self->request, "op"));
    for (size_t i = 0; name && i < GB_COUNT(operations); i++)
        if (strcmp(operations[i].name, name) == 0)
            return operations[i].serve(self, err);
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "there is no such file operation");
}

void gb_serve_files(gb_workspace *volume, gb_supervisor *supervisor, int connection)
{
    operation self = {volume, supervisor, gb_link_over(connection, GB_PROTOCOL_FRAME_MAX), NULL,
                      NULL};
    gb_error err;
    if (!dispatch(&self, &err))
        gb_wire_put_error(&self.client, &err);
    gb_link_drain(&self.client, GB_NEVER);
    gb_link_release(&self.client);
    json_decref(self.request);
    free(self.path);
}
