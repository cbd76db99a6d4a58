#include "cli/mcp/shared_folder.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/broker.h"
#include "ports/values.h"
#include "workspace/beneath.h"
#include "workspace/files.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct gb_shared_folder {
    gb_workspace *files;
    gb_broker *broker;
    char *given, *real; /* its path as the user wrote it, and without links */
};

typedef struct request {
    enum {
        RESOLVE,
        LIST,
        LIST_ALL,
        READ
    } kind;
    char path[GB_PATH_SIZE]; /* RESOLVE replaces it */
    int is_directory;        /* in the reply to RESOLVE */
} request;

static bool resolve(gb_workspace *files, request *asked, gb_error *err)
{
    char resolved[GB_PATH_SIZE];
    if (!gb_workspace_resolve(files, asked->path, strlen(asked->path), resolved, err))
        return false;
    const char *inner = resolved + strlen(GB_WORKSPACE_ROOT);
    GB_SET_STRING(asked->path, inner + (*inner == '/'));
    GB_AUTO(gb_listing) *probe = NULL;
    asked->is_directory = gb_workspace_list(files, asked->path, false, 1, &probe, err);
    return true;
}

/* A listing is too long for a message, so it goes into a file in memory. */
static bool list(gb_workspace *files, const request *asked, int *file, gb_error *err)
{
    GB_AUTO(gb_listing) *listing = NULL;
    if (!gb_workspace_list(files, asked->path, asked->kind == LIST_ALL, GB_FOLDER_ENTRIES_MAX,
                           &listing, err))
        return false;
    json_t *entries = json_array();
    for (const gb_entry *entry = listing->entries; json_array_size(entries) < listing->count;
         entry++)
        json_array_append_new(entries,
                              json_pack("{s:o, s:s, s:I}", "path", gb_json_name(entry->path),
                                        "kind", gb_entry_kind_name(entry->kind), "byte_count",
                                        (json_int_t)entry->size_bytes));
    json_auto_t *value =
        json_pack("{s:b, s:o}", "truncated", listing->truncated, "entries", entries);
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, value);
    *file = memfd_create("listing", MFD_CLOEXEC);
    return (*file >= 0 && gb_write_all(*file, text.data, text.length)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot keep the listing");
}

static bool serve(void *context, void *message, int *fd, gb_error *err)
{
    request *asked = message;
    asked->path[sizeof asked->path - 1] = '\0';
    if (asked->kind == RESOLVE)
        return resolve(context, asked, err);
    if (asked->kind != READ)
        return list(context, asked, fd, err);
    char resolved[GB_PATH_SIZE];
    struct stat status;
    return gb_path_check(asked->path, strlen(asked->path), err) &&
           gb_open_kind(((gb_files *)context)->root, asked->path, GB_ENTRY_FILE, resolved, fd,
                        &status, err);
}

bool gb_shared_folder_open(const char *directory, gb_shared_folder **folder, gb_error *err)
{
    GB_AUTO(gb_shared_folder) *made = gb_alloc(sizeof *made);
    GB_AUTO_FREE char *shown = gb_printable(directory);
    if (!gb_workspace_open_directory(directory, &made->files, err))
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read --in %s", shown);
    made->given = gb_copy_string(directory);
    if (!(made->real = realpath(directory, NULL)))
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read --in %s", shown);
    const gb_broker_job job = {serve, made->files, sizeof(request),
                               &((gb_files *)made->files)->root};
    if (!gb_broker_start(&job, &made->broker, err))
        return GB_WRAP(err, "--in %s", shown);
    *folder = GB_TAKE(made);
    return true;
}

void gb_shared_folder_free(gb_shared_folder *folder)
{
    if (!folder)
        return;
    gb_broker_free(folder->broker);
    gb_workspace_free(folder->files);
    free(folder->given);
    free(folder->real);
    free(folder);
}

const char *gb_shared_folder_path(const gb_shared_folder *folder)
{
    return folder->real;
}

char *gb_expand_home(const char *path)
{
    const char *home = getenv("HOME");
    bool at_home = home && *home && path[0] == '~' && (!path[1] || path[1] == '/');
    return at_home ? gb_format("%s%s", home, path + 1) : gb_copy_string(path);
}

/* What follows `directory` in `path`, or NULL if the path is elsewhere. */
static const char *inside(const char *directory, const char *path)
{
    size_t length = strlen(directory);
    while (length && directory[length - 1] == '/')
        length--;
    if (strncmp(directory, path, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    path += length + strspn(path + length, "/");
    return *path ? path : ".";
}

bool gb_shared_folder_relative(const gb_shared_folder *folder, const char *path, char **relative,
                               gb_error *err)
{
    GB_AUTO_FREE char *expanded = gb_expand_home(path);
    const char *rest = *expanded == '/' ? inside(folder->real, expanded) : expanded;
    if (!rest && !(rest = inside(folder->given, expanded))) {
        GB_AUTO_FREE char *shown = gb_printable(folder->real);
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "the path is outside the user's folder, which is %s: ask the user to put "
                       "the file there",
                       shown);
    }
    *relative = gb_copy_string(rest);
    return true;
}

static bool ask(gb_shared_folder *folder, request *asked, const char *path, int *fd, gb_error *err)
{
    if (GB_SET_STRING(asked->path, path))
        return gb_broker_call(folder->broker, asked, fd, err);
    return gb_path_check(path, strlen(path), err) &&
           GB_FAIL(err, GB_BAD_REQUEST, "the path is too long");
}

bool gb_shared_folder_resolve(gb_shared_folder *folder, const char *path,
                              char resolved[GB_PATH_SIZE], bool *is_directory, gb_error *err)
{
    request asked = {.kind = RESOLVE};
    if (!ask(folder, &asked, path, NULL, err))
        return false;
    *is_directory = asked.is_directory;
    return gb_set_string(resolved, GB_PATH_SIZE, asked.path);
}

bool gb_shared_folder_list(gb_shared_folder *folder, const char *path, bool recursive,
                           json_t **listing, gb_error *err)
{
    GB_AUTO_CLOSE int file = -1;
    if (!ask(folder, &(request){.kind = recursive ? LIST_ALL : LIST}, path, &file, err))
        return false;
    size_t size = (size_t)GB_MAX(lseek(file, 0, SEEK_END), 1);
    GB_AUTO_FREE char *text = gb_alloc(size);
    if (pread(file, text, size, 0) != (ssize_t)size)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the listing");
    return gb_json_parse(text, size, listing, err);
}

bool gb_shared_folder_read(gb_shared_folder *folder, const char *path, int *file, gb_error *err)
{
    return ask(folder, &(request){.kind = READ}, path, file, err);
}
