/* Listing real directories. Only the first entries in byte order are kept, and only directories
 * among those are entered, so memory follows the limit and not the tree. */
#include "base/fd.h"
#include "base/text.h"
#include "workspace/files.h"

#include <fcntl.h>
#include <string.h>

typedef struct lister {
    const gb_files *files;
    gb_listing *listing;
    size_t limit;
    int directory;
    const char *path; /* of `directory` */
} lister;

static size_t position_of(const gb_listing *listing, const char *path)
{
    size_t low = 0, high = listing->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(listing->entries[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool offer(void *context, const char *name)
{
    const lister *self = context;
    gb_listing *listing = self->listing;
    bool stages_here = !*self->path && self->files->staging == self->files->root;
    if (stages_here && gb_starts_with(name, GB_STAGED_PREFIX))
        return true;
    GB_AUTO_FREE char *path = gb_format("%s%s%s", self->path, *self->path ? "/" : "", name);
    size_t at = position_of(listing, path);
    if (at == self->limit || strlen(path) > GB_RELATIVE_MAX) {
        listing->truncated = true;
        return true;
    }
    struct stat status;
    if ((at < listing->count && strcmp(listing->entries[at].path, path) == 0) ||
        fstatat(self->directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return true; /* renamed or removed meanwhile */
    if (listing->count == self->limit) {
        free(listing->entries[--listing->count].path);
        listing->truncated = true;
    }
    gb_entry *entry = &listing->entries[at];
    memmove(entry + 1, entry, (listing->count++ - at) * sizeof *entry);
    *entry = (gb_entry){GB_TAKE(path), gb_kind_of(&status),
                        S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0};
    return true;
}

bool gb_files_list(gb_workspace *workspace, const char *path, bool recursive, size_t limit,
                   gb_listing *listing, gb_error *err)
{
    const gb_files *files = (gb_files *)workspace;
    char resolved[GB_PATH_SIZE];
    GB_AUTO_CLOSE int top = -1;
    struct stat status;
    if (!gb_open_kind(files->root, path, GB_ENTRY_DIRECTORY, resolved, &top, &status, err))
        return false;
    listing->entries = gb_resize(NULL, limit, sizeof *listing->entries);
    if (!gb_each_name(top, offer, &(lister){files, listing, limit, top, resolved}))
        return GB_FAIL_FILE(err, path);
    /* A directory's entries sort after it, so those already passed never move. */
    for (size_t i = 0; recursive && i < listing->count; i++) {
        if (listing->entries[i].kind != GB_ENTRY_DIRECTORY)
            continue;
        const char *below = listing->entries[i].path;
        GB_AUTO_CLOSE int fd = gb_open_beneath(files->root, below, O_RDONLY | O_DIRECTORY);
        if (fd < 0 ? !gb_is_gone()
                   : !gb_each_name(fd, offer, &(lister){files, listing, limit, fd, below}))
            listing->truncated = true;
    }
    return true;
}
