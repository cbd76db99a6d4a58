#include "guest/walk.h"

#include "base/fd.h"
#include "wire/fs_unpack.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define DIRECTORY (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static int by_bytes(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static bool read_names(int directory, gb_strings *names)
{
    _Alignas(struct dirent64) char block[32 * 1024];
    ssize_t got;
    while ((got = getdents64(directory, block, sizeof block)) > 0)
        for (ssize_t offset = 0; offset < got;) {
            const struct dirent64 *entry = (const void *)(block + offset);
            offset += entry->d_reclen;
            if (gb_fs_is_clean(entry->d_name))
                gb_strings_add(names, entry->d_name);
        }
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, by_bytes);
    return got == 0;
}

static void pop(gb_walk *walk)
{
    gb_walk_level *level = &walk->levels[--walk->depth];
    gb_close(&level->directory);
    gb_strings_release(&level->names);
}

static bool push(gb_walk *walk, int directory)
{
    if (directory < 0)
        return false;
    gb_walk_level *level = &walk->levels[walk->depth++];
    *level = (gb_walk_level){.directory = directory, .path_length = strlen(walk->path)};
    if (read_names(directory, &level->names))
        return true;
    pop(walk);
    return false;
}

bool gb_walk_start(gb_walk *walk, const char *top)
{
    return push(walk, open(top, DIRECTORY));
}

bool gb_walk_enter(gb_walk *walk)
{
    errno = ENAMETOOLONG;
    return walk->depth < GB_FS_DEPTH_MAX &&
           push(walk, gb_open_subdirectory(walk->parent, walk->name));
}

void gb_walk_release(gb_walk *walk)
{
    while (walk->depth)
        pop(walk);
}

/* Makes the level's latest name the entry at hand. */
static bool point(gb_walk *walk, const gb_walk_level *level)
{
    size_t room = sizeof walk->path - level->path_length;
    walk->parent = level->directory;
    walk->name = level->names.items[level->next - 1];
    errno = ENAMETOOLONG;
    return (size_t)snprintf(walk->path + level->path_length, room, "%s%s",
                            level->path_length ? "/" : "", walk->name) < room;
}

bool gb_walk_next(gb_walk *walk)
{
    walk->failed = false;
    while (walk->depth) {
        gb_walk_level *level = &walk->levels[walk->depth - 1];
        walk->leaving = level->next == level->names.count;
        if (walk->leaving) {
            pop(walk);
            return walk->depth && point(walk, level - 1);
        }
        char *const *name = &level->names.items[level->next++];
        /* A directory that changes while it is read can give a name twice. */
        if (level->next > 1 && strcmp(name[-1], *name) == 0)
            continue;
        if (point(walk, level) &&
            fstatat(walk->parent, *name, &walk->status, AT_SYMLINK_NOFOLLOW) == 0)
            return true;
        walk->failed = errno != ENOENT;
        if (walk->failed)
            break;
    }
    return false;
}
