#include "cli/inputs.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/broker.h"
#include "cli/runs.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <glovebox/workspace.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENTRIES_MAX 1000000

typedef struct entry {
    char *source, *destination;
    mode_t mode;
    dev_t device;
    ino_t inode;
    time_t modified;
} entry;

struct gb_inputs {
    entry *entries; /* in order of destination, so a directory precedes what it holds */
    size_t count, capacity;
    bool is_tree, keeps_root_link;
    gb_broker *broker; /* opens an entry by its number */
};

void gb_inputs_free(gb_inputs *inputs)
{
    if (!inputs)
        return;
    for (size_t i = 0; i < inputs->count; i++) {
        free(inputs->entries[i].source);
        free(inputs->entries[i].destination);
    }
    gb_broker_free(inputs->broker);
    free(inputs->entries);
    free(inputs);
}

static bool blame(const char *source, gb_error *err)
{
    GB_AUTO_FREE char *shown = gb_printable(source);
    return GB_WRAP(err, "cannot copy in %.400s", shown);
}

static bool check_kind(const gb_inputs *inputs, const FTSENT *found, gb_error *err)
{
    switch (found->fts_info) {
    case FTS_F:
    case FTS_D:
    case FTS_SL:
        return true;
    case FTS_SLNONE:
        return GB_FAIL(err, GB_NOT_FOUND, "it is a link to something that does not exist");
    case FTS_DC:
        return GB_FAIL(err, GB_BAD_REQUEST, "it is a directory that contains itself");
    case FTS_DEFAULT:
        return GB_FAIL(err, GB_BAD_REQUEST, "it is a pipe, socket or device: %s",
                       found->fts_level  ? "name the paths beside it instead"
                       : inputs->is_tree ? "save it to a file first"
                                         : "save it to a file, or send it to stdin with -i");
    default:
        return GB_FAIL(err, GB_BAD_REQUEST, "%s", strerror(found->fts_errno));
    }
}

static bool add(gb_inputs *inputs, const FTSENT *found, const char *destination, gb_error *err)
{
    if (!gb_path_check(destination, strlen(destination), err))
        return false;
    if (inputs->count == ENTRIES_MAX)
        return GB_FAIL(err, GB_TOO_LARGE, "at most %d files are copied at once", ENTRIES_MAX);
    if (inputs->count == inputs->capacity) {
        inputs->capacity = GB_MAX(2 * inputs->capacity, 64);
        inputs->entries = gb_resize(inputs->entries, inputs->capacity, sizeof(entry));
    }
    const struct stat *status = found->fts_statp;
    inputs->entries[inputs->count++] = (entry){gb_copy_string(found->fts_path),
                                               gb_copy_string(destination),
                                               status->st_mode,
                                               status->st_dev,
                                               status->st_ino,
                                               status->st_mtime};
    return true;
}

/* Drops the slashes that end `root`, and gives the length of the part that stays behind. */
static size_t trim_root(char *root)
{
    size_t length = strlen(root);
    while (length > 1 && root[length - 1] == '/')
        root[--length] = '\0';
    const char *name = basename(root);
    bool has_name = strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
    return has_name ? (size_t)(name - root) : length;
}

static void close_walk(FTS **walk)
{
    if (*walk)
        fts_close(*walk);
}

static bool gather_one(gb_inputs *inputs, const char *path, gb_error *err)
{
    GB_AUTO_FREE char *root = gb_copy_string(path);
    size_t prefix = trim_root(root);
    prefix = inputs->is_tree ? strlen(root) : prefix;
    int flags = FTS_PHYSICAL | FTS_NOCHDIR | (inputs->keeps_root_link ? 0 : FTS_COMFOLLOW);
    GB_CLEANUP(close_walk) FTS *walk = NULL;
    walk = fts_open((char *[]){root, NULL}, flags, NULL);
    for (const FTSENT *found; walk && (errno = 0, found = fts_read(walk));) {
        if (found->fts_info == FTS_DP)
            continue;
        const char *destination = found->fts_path + prefix;
        destination += *destination == '/';
        if (!check_kind(inputs, found, err) ||
            ((*destination || inputs->is_tree) && !add(inputs, found, destination, err)))
            return blame(found->fts_path, err);
    }
    if (errno == 0)
        return true;
    gb_error_set_errno(err, GB_INTERNAL, "cannot list it");
    return blame(path, err);
}

static int by_destination(const void *a, const void *b)
{
    return strcmp(((const entry *)a)->destination, ((const entry *)b)->destination);
}

/* Directories of one name merge, and one file may be named twice. */
static bool check_clash(const entry *a, const entry *b, gb_error *err)
{
    if (by_destination(a, b) != 0 || (S_ISDIR(a->mode) && S_ISDIR(b->mode)) ||
        (a->device == b->device && a->inode == b->inode))
        return true;
    GB_AUTO_FREE char *first = gb_printable(a->source);
    GB_AUTO_FREE char *second = gb_printable(b->source);
    GB_AUTO_FREE char *place = gb_printable(a->destination);
    return GB_FAIL(err, GB_BAD_REQUEST,
                   "%.300s and %.300s would both be /workspace/%.200s: rename one, or copy in the "
                   "directories that hold them",
                   first, second, place);
}

/* A file is opened for reading, and a link as the link itself. */
static bool open_entry(void *context, void *message, int *fd, gb_error *err)
{
    const gb_inputs *inputs = context;
    size_t number = *(const size_t *)message;
    if (number >= inputs->count || S_ISDIR(inputs->entries[number].mode))
        return GB_FAIL(err, GB_INTERNAL, "it is no file of --in");
    const entry *item = &inputs->entries[number];
    int flags = S_ISLNK(item->mode) ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    struct stat status;
    if ((*fd = open(item->source, flags | O_CLOEXEC)) < 0 || fstat(*fd, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read it");
    return (status.st_dev == item->device && status.st_ino == item->inode &&
            (status.st_mode & S_IFMT) == (item->mode & S_IFMT)) ||
           GB_FAIL(err, GB_BAD_REQUEST, "it was replaced just now: try again");
}

static bool gather(gb_inputs settings, const char *const *paths, gb_inputs **inputs, gb_error *err)
{
    GB_AUTO(gb_inputs) *gathered = gb_alloc(sizeof *gathered);
    *gathered = settings;
    for (; *paths; paths++)
        if (!gather_one(gathered, *paths, err))
            return false;
    if (gathered->count > 1)
        qsort(gathered->entries, gathered->count, sizeof(entry), by_destination);
    for (size_t i = 1; i < gathered->count; i++)
        if (!check_clash(&gathered->entries[i - 1], &gathered->entries[i], err))
            return false;
    const gb_broker_job job = {open_entry, gathered, .message_size = sizeof(size_t)};
    if (gathered->count > 0 && !gb_broker_start(&job, &gathered->broker, err))
        return false;
    *inputs = GB_TAKE(gathered);
    return true;
}

bool gb_inputs_gather(const gb_strings *paths, gb_inputs **inputs, gb_error *err)
{
    return gather((gb_inputs){0}, gb_strings_vector(paths), inputs, err);
}

bool gb_inputs_gather_tree(const char *path, bool follow, gb_inputs **inputs, gb_error *err)
{
    return gather((gb_inputs){.is_tree = true, .keeps_root_link = !follow},
                  (const char *[]){path, NULL}, inputs, err);
}

bool gb_inputs_is_directory(const gb_inputs *inputs)
{
    return S_ISDIR(inputs->entries[0].mode);
}

/* An upload's bytes: those of a file, or else of a link's target. */
typedef struct body {
    int file;
    const char *text;
    uint64_t left;
} body;

static bool produce(void *context, void *data, size_t capacity, size_t *size, gb_error *err)
{
    body *from = context;
    *size = GB_MIN(capacity, from->left);
    from->left -= *size;
    if (from->text) {
        memcpy(data, from->text, *size);
        from->text += *size;
        return true;
    }
    ssize_t got = gb_read_full(from->file, data, *size);
    if (got < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read it");
    return (size_t)got == *size || GB_FAIL(err, GB_BAD_REQUEST, "it shrank while it was copied");
}

static bool put(gb_client *client, const char *target, const char *query, body from, gb_error *err)
{
    GB_AUTO_FREE char *whole = gb_format("%s?%s", target, query);
    const gb_request request = {"PUT", whole, .context = &from, .produce = produce,
                                .upload_size = (int64_t)from.left};
    return gb_client_send(client, &request, NULL, err);
}

bool gb_upload(gb_client *client, const char *run_id, const char *destination, int file,
               uint64_t *size, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_run_file_target(run_id, destination);
    struct stat status;
    *size = 0;
    if (file < 0)
        return put(client, target, "kind=directory", (body){-1, "", 0}, err);
    if (fstat(file, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read it");
    if (S_ISREG(status.st_mode)) {
        *size = (uint64_t)status.st_size;
        return put(client, target, status.st_mode & S_IXUSR ? "mode=755" : "mode=644",
                   (body){file, NULL, *size}, err);
    }
    char link[PATH_MAX];
    ssize_t length = readlinkat(file, "", link, sizeof link);
    if (length < 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read it");
    return put(client, target, "kind=symlink", (body){-1, link, (uint64_t)length}, err);
}

static bool put_entry(const gb_inputs *inputs, size_t number, gb_client *client, const char *run_id,
                      gb_error *err)
{
    const entry *item = &inputs->entries[number];
    GB_AUTO_CLOSE int file = -1;
    return (S_ISDIR(item->mode) || gb_broker_call(inputs->broker, &number, &file, err)) &&
           gb_upload(client, run_id, item->destination, file, &(uint64_t){0}, err);
}

bool gb_inputs_upload(const gb_inputs *inputs, gb_client *client, const char *run_id, gb_error *err)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const entry *item = &inputs->entries[i];
        bool is_repeat = i > 0 && by_destination(item - 1, item) == 0;
        if (!is_repeat && !put_entry(inputs, i, client, run_id, err))
            return blame(item->source, err);
    }
    return true;
}

static bool send_entry(const gb_inputs *inputs, size_t number, const gb_sink *sink, gb_error *err)
{
    const entry *item = &inputs->entries[number];
    char data[1 << 16] = {0};
    GB_AUTO_CLOSE int file = -1;
    struct stat status = {0};
    if (!S_ISDIR(item->mode) && !gb_broker_call(inputs->broker, &number, &file, err))
        return false;
    if ((S_ISREG(item->mode) && fstat(file, &status) != 0) ||
        (S_ISLNK(item->mode) && readlinkat(file, "", data, PATH_MAX) < 0))
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read it");
    const gb_tree_entry described = {item->destination, item->mode, status.st_size, item->modified,
                                     S_ISLNK(item->mode) ? data : NULL};
    if (!sink->begin(sink->context, &described, err))
        return false;
    size_t size;
    for (body from = {file, NULL, (uint64_t)status.st_size}; from.left > 0;)
        if (!produce(&from, data, sizeof data, &size, err) ||
            !sink->write(sink->context, data, size, err))
            return false;
    return sink->end(sink->context, err);
}

bool gb_inputs_send(const gb_inputs *inputs, const gb_sink *sink, gb_error *err)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (!send_entry(inputs, i, sink, err))
            return blame(inputs->entries[i].source, err);
    return true;
}
