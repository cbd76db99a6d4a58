/* The workspace port's public functions: they check, then call the adapter. */
#include "base/error.h"
#include "ports/adapter.h"
#include "ports/values.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool check(const char **path, gb_error *err)
{
    if (!gb_path_check(*path, strlen(*path), err))
        return false;
    *path = gb_path_from_root(*path);
    return true;
}

bool gb_workspace_open(gb_execution *port, const gb_handle *handle, gb_workspace **workspace,
                       gb_error *err)
{
    return gb_handle_check(handle, err) && port->methods->workspace(port, handle, workspace, err);
}

void gb_workspace_free(gb_workspace *workspace)
{
    if (workspace)
        workspace->methods->free(workspace);
}

bool gb_workspace_resolve(gb_workspace *workspace, const char *path, size_t length,
                          char resolved[GB_PATH_SIZE], gb_error *err)
{
    if (!gb_path_check(path, length, err))
        return false;
    GB_AUTO_FREE char *terminated = gb_copy_bytes(path, length);
    char relative[GB_PATH_SIZE];
    if (!workspace->methods->resolve(workspace, gb_path_from_root(terminated), relative, err) ||
        !gb_path_check(relative, strlen(relative), err))
        return false;
    GB_AUTO_FREE char *whole = gb_format(GB_WORKSPACE_ROOT "%s%s", *relative ? "/" : "", relative);
    gb_set_string(resolved, GB_PATH_SIZE, whole);
    return true;
}

bool gb_workspace_describe(gb_workspace *workspace, const char *path, gb_file_info *info,
                           gb_error *err)
{
    return check(&path, err) && workspace->methods->describe(workspace, path, info, err);
}

bool gb_workspace_provenance(gb_workspace *workspace, const char *path, gb_provenance *provenance,
                             gb_error *err)
{
    gb_file_info info = {.provenance = GB_PROVENANCE_UNKNOWN};
    if (!gb_workspace_describe(workspace, path, &info, err) && err->status != GB_NOT_FOUND &&
        err->status != GB_TOOL_VALIDATION)
        return false;
    *provenance = info.provenance;
    return true;
}

bool gb_workspace_list(gb_workspace *workspace, const char *path, bool recursive, size_t limit,
                       gb_listing **listing, gb_error *err)
{
    GB_AUTO(gb_listing) *made = gb_alloc(sizeof *made);
    limit = GB_MIN(limit, GB_LISTING_MAX);
    if (!check(&path, err) ||
        !workspace->methods->list(workspace, path, recursive, limit, made, err))
        return false;
    *listing = GB_TAKE(made);
    return true;
}

bool gb_workspace_read(gb_workspace *workspace, const char *path, size_t limit, char **data,
                       gb_file_info *info, gb_error *err)
{
    GB_AUTO(gb_file_reader) *reader = NULL;
    if (!gb_file_reader_open(workspace, path, &reader, err))
        return false;
    uint64_t size = reader->info.size_bytes;
    if (size > limit)
        return GB_FAIL(err, GB_TOO_LARGE, "the file has %" PRIu64 " bytes, and the limit is %zu",
                       size, limit);
    GB_AUTO_FREE char *bytes = gb_alloc(size + 1);
    size_t done = 0;
    for (size_t got = 1; got > 0 && done <= size; done += got)
        if (!gb_file_reader_read(reader, bytes + done, size + 1 - done, &got, err))
            return false;
    if (done != size)
        return GB_FAIL(err, GB_ARTIFACT_INTEGRITY, "the file changed while it was read: try again");
    *data = GB_TAKE(bytes);
    *info = reader->info;
    return true;
}

bool gb_workspace_write(gb_workspace *workspace, const char *path, const void *data, size_t size,
                        const gb_write_options *options, gb_file_info *info, gb_error *err)
{
    GB_AUTO(gb_file_writer) *writer = NULL;
    return gb_file_writer_open(workspace, path, options, &writer, err) &&
           gb_file_writer_write(writer, data, size, err) &&
           gb_file_writer_commit(writer, info, err);
}

bool gb_file_reader_open(gb_workspace *workspace, const char *path, gb_file_reader **reader,
                         gb_error *err)
{
    return check(&path, err) && workspace->methods->open_reader(workspace, path, true, reader, err);
}

bool gb_file_reader_open_unhashed(gb_workspace *workspace, const char *path,
                                  gb_file_reader **reader, gb_error *err)
{
    return check(&path, err) &&
           workspace->methods->open_reader(workspace, path, false, reader, err);
}

bool gb_file_reader_read(gb_file_reader *reader, void *data, size_t capacity, size_t *got,
                         gb_error *err)
{
    if (capacity == 0)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "a read needs room for at least one byte");
    return reader->read(reader, data, capacity, got, err);
}

const gb_file_info *gb_file_reader_info(const gb_file_reader *reader)
{
    return &reader->info;
}

void gb_file_reader_free(gb_file_reader *reader)
{
    if (reader)
        reader->free(reader);
}

bool gb_file_writer_open(gb_workspace *workspace, const char *path, const gb_write_options *options,
                         gb_file_writer **writer, gb_error *err)
{
    gb_write_options current;
    if (!gb_read_sized(&current, sizeof current, options, err) || !check(&path, err))
        return false;
    if (!options)
        current.provenance = GB_PROVENANCE_TOOL_WRITTEN;
    if (!gb_provenance_name(current.provenance) || (unsigned)current.kind >= GB_ENTRY_OTHER)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "only a file, a directory or a link can be written");
    if (current.mode > 0777)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "a mode can hold only the permission bits, 0777");
    return workspace->methods->open_writer(workspace, path, &current, writer, err);
}

bool gb_file_writer_write(gb_file_writer *writer, const void *data, size_t size, gb_error *err)
{
    return size == 0 || writer->write(writer, data, size, err);
}

bool gb_file_writer_commit(gb_file_writer *writer, gb_file_info *info, gb_error *err)
{
    gb_file_info written = {0};
    if (!writer->commit(writer, &written, err))
        return false;
    if (info)
        *info = written;
    return true;
}

void gb_file_writer_free(gb_file_writer *writer)
{
    if (writer)
        writer->free(writer);
}
