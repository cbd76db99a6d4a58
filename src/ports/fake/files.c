/* The fake's adapter of the workspace port. Each call finds its sandbox anew. */
#include "base/lock.h"
#include "ports/fake/state.h"
#include "ports/rules.h"

#include <string.h>

typedef struct fake_workspace {
    gb_workspace port;
    gb_fake *fake;
    gb_handle handle;
} fake_workspace;

typedef struct fake_reader {
    gb_file_reader port;
    gb_buffer unread;
    gb_file_info whole;
} fake_reader;

typedef struct fake_writer {
    gb_file_writer port;
    gb_workspace *workspace;
    gb_write_options options;
    char *path;
    gb_buffer data;
    bool spent;
} fake_writer;

static pthread_mutex_t *mutex_of(gb_workspace *workspace)
{
    return &((fake_workspace *)workspace)->fake->mutex;
}

static gb_store *store_of(gb_workspace *workspace, gb_error *err)
{
    fake_workspace *self = (fake_workspace *)workspace;
    gb_fake_sandbox *sandbox;
    return gb_fake_find(self->fake, &self->handle, &sandbox, err) ? &sandbox->store : NULL;
}

static const gb_stored *file_at(gb_workspace *workspace, const char *path, gb_error *err)
{
    const gb_store *store = store_of(workspace, err);
    const gb_stored *file;
    return store && gb_store_find(store, path, GB_ENTRY_FILE, &file, err) ? file : NULL;
}

static bool resolve(gb_workspace *workspace, const char *path, char relative[GB_PATH_SIZE],
                    gb_error *err)
{
    GB_LOCKED(mutex_of(workspace));
    const gb_store *store = store_of(workspace, err);
    return store && gb_store_resolve(store, path, relative, err);
}

static bool describe(gb_workspace *workspace, const char *path, gb_file_info *info, gb_error *err)
{
    GB_LOCKED(mutex_of(workspace));
    const gb_stored *file = file_at(workspace, path, err);
    if (file)
        *info = file->info;
    return file != NULL;
}

static bool list(gb_workspace *workspace, const char *path, bool recursive, size_t limit,
                 gb_listing *listing, gb_error *err)
{
    GB_LOCKED(mutex_of(workspace));
    const gb_store *store = store_of(workspace, err);
    const gb_stored *directory;
    if (!store || !gb_store_find(store, path, GB_ENTRY_DIRECTORY, &directory, err))
        return false;
    listing->entries = gb_resize(NULL, limit, sizeof *listing->entries);
    for (size_t i = 0; i < store->count && !listing->truncated; i++) {
        const gb_stored *item = store->items[i];
        const char *rest = gb_path_under(item->path, directory->path);
        if (!rest || (!recursive && strchr(rest, '/')))
            continue;
        listing->truncated = listing->count == limit;
        if (!listing->truncated)
            listing->entries[listing->count++] =
                (gb_entry){gb_copy_string(item->path), item->kind,
                           item->kind == GB_ENTRY_FILE ? item->info.size_bytes : 0};
    }
    return true;
}

static bool reader_read(gb_file_reader *port, void *data, size_t capacity, size_t *got,
                        gb_error *err)
{
    (void)err;
    fake_reader *reader = (fake_reader *)port;
    *got = GB_MIN(capacity, reader->unread.length);
    if (*got)
        memcpy(data, reader->unread.data, *got);
    else
        port->info = reader->whole;
    gb_buffer_consume(&reader->unread, *got);
    return true;
}

static void reader_free(gb_file_reader *port)
{
    gb_buffer_release(&((fake_reader *)port)->unread);
    free(port);
}

static bool open_reader(gb_workspace *workspace, const char *path, bool hashed,
                        gb_file_reader **reader, gb_error *err)
{
    (void)hashed;
    GB_LOCKED(mutex_of(workspace));
    const gb_stored *file = file_at(workspace, path, err);
    if (!file)
        return false;
    fake_reader *made = gb_alloc(sizeof *made);
    made->port = (gb_file_reader){
        reader_read, reader_free, {.size_bytes = file->info.size_bytes, .mode = file->info.mode}};
    made->whole = file->info;
    gb_buffer_append(&made->unread, file->data, file->info.size_bytes);
    *reader = &made->port;
    return true;
}

static bool writer_write(gb_file_writer *port, const void *data, size_t size, gb_error *err)
{
    fake_writer *writer = (fake_writer *)port;
    gb_entry_kind kind = writer->options.kind;
    GB_LOCKED(mutex_of(writer->workspace));
    const gb_store *store = store_of(writer->workspace, err);
    if (!store || !gb_spend_writer(&writer->spent, err) ||
        !gb_store_admits(store, writer->path, kind, writer->data.length + size, err))
        return false;
    gb_buffer_append(&writer->data, data, size);
    writer->spent = !gb_check_written(kind, writer->data.data, writer->data.length, false, err);
    return !writer->spent;
}

static bool writer_commit(gb_file_writer *port, gb_file_info *info, gb_error *err)
{
    fake_writer *writer = (fake_writer *)port;
    GB_LOCKED(mutex_of(writer->workspace));
    gb_store *store = store_of(writer->workspace, err);
    return store && gb_spend_writer(&writer->spent, err) &&
           gb_store_write(store, writer->path, &writer->options, writer->data.data,
                          writer->data.length, info, err);
}

static void writer_free(gb_file_writer *port)
{
    fake_writer *writer = (fake_writer *)port;
    gb_buffer_release(&writer->data);
    free(writer->path);
    free(writer);
}

static bool open_writer(gb_workspace *workspace, const char *path, const gb_write_options *options,
                        gb_file_writer **writer, gb_error *err)
{
    GB_LOCKED(mutex_of(workspace));
    const gb_store *store = store_of(workspace, err);
    if (!store || !gb_store_admits(store, path, options->kind, 0, err))
        return false;
    fake_writer *made = gb_alloc(sizeof *made);
    *made = (fake_writer){
        .port = {writer_write, writer_commit, writer_free},
        .workspace = workspace,
        .options = *options,
        .path = gb_copy_string(path),
    };
    *writer = &made->port;
    return true;
}

static void workspace_free(gb_workspace *workspace)
{
    free(workspace);
}

bool gb_fake_workspace(gb_execution *port, const gb_handle *handle, gb_workspace **workspace,
                       gb_error *err)
{
    static const struct gb_workspace_methods methods = {
        resolve, describe, list, open_reader, open_writer, workspace_free,
    };
    (void)err;
    fake_workspace *made = gb_alloc(sizeof *made);
    *made = (fake_workspace){{&methods}, (gb_fake *)port, *handle};
    *workspace = &made->port;
    return true;
}
