#include "build_runtime/mounts.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/dockerfile/step.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#define MOUNTINFO_MAX (16 * 1024 * 1024)

/* A line of mountinfo. `root` is the directory of the filesystem `device` that appears at `point`.
 */
typedef struct mounted {
    const char *device, *root, *point;
} mounted;

typedef struct mount_table {
    gb_buffer text;
    mounted *items;
    size_t count;
} mount_table;

static void table_release(mount_table *table)
{
    gb_buffer_release(&table->text);
    free(table->items);
}

static bool table_read(mount_table *table)
{
    if (!gb_read_file(AT_FDCWD, "/proc/self/mountinfo", MOUNTINFO_MAX, &table->text))
        return false;
    for (char *rest = table->text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *fields[5];
        for (size_t i = 0; i < GB_COUNT(fields); i++)
            fields[i] = strsep(&line, " ");
        if (!line)
            continue;
        table->items = gb_resize(table->items, table->count + 1, sizeof *table->items);
        table->items[table->count++] = (mounted){fields[2], fields[3], fields[4]};
    }
    return true;
}

static const mounted *find(const mount_table *table, const char *point)
{
    for (size_t i = table->count; i-- > 0;)
        if (strcmp(table->items[i].point, point) == 0)
            return &table->items[i];
    return NULL;
}

/* The path of `inner` below `outer`: "", or from a slash on. NULL if it lies elsewhere. */
static const char *path_below(const mounted *inner, const mounted *outer)
{
    size_t length = strcmp(outer->root, "/") == 0 ? 0 : strlen(outer->root);
    bool below = strcmp(inner->device, outer->device) == 0 &&
                 strncmp(inner->root, outer->root, length) == 0 && strchr("/", inner->root[length]);
    return below ? inner->root + length : NULL;
}

static bool is_in_cache(const mount_table *table, const mounted *source, const char *pattern)
{
    const mounted *cache = find(table, GB_BUILD_CACHE);
    const char *below = cache ? path_below(source, cache) : NULL;
    GB_AUTO_FREE char *path = gb_format(GB_BUILD_CACHE "%s", below ? below : "");
    return fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
}

/* A stage is an overlay that buildah has mounted in the cache. */
static bool is_in_context_or_stage(const mount_table *table, const mounted *source)
{
    for (const mounted *at = table->items; at < table->items + table->count; at++)
        if ((strcmp(at->point, GB_BUILD_CONTEXT) == 0 ||
             fnmatch(GB_BUILD_CACHE "/*/merge?(d)", at->point, FNM_EXTMATCH) == 0) &&
            path_below(source, at))
            return true;
    return false;
}

/* What buildah adds to every step. gVisor or the runtime has its own of each that matters. */
static bool is_standard(const char *destination)
{
    return fnmatch("/@(proc|sys|sys/*|dev|dev/pts|dev/shm|dev/mqueue|etc/hosts|etc/hostname|"
                   "etc/resolv.conf|run/.containerenv)",
                   destination, FNM_EXTMATCH) == 0;
}

static bool is_read_only(const json_t *mount)
{
    const json_t *options = json_object_get(mount, "options");
    for (size_t i = 0; i < json_array_size(options); i++) {
        const char *option = gb_json_string(json_array_get(options, i));
        if (option && strcmp(option, "ro") == 0)
            return true;
    }
    return false;
}

static bool add_mount(const mount_table *table, json_t *asked, json_t *mounts, gb_error *err)
{
    const char *destination, *type, *path;
    if (json_unpack(asked, "{s:s, s:s, s:s}", "destination", &destination, "type", &type, "source",
                    &path) != 0)
        return GB_FAIL(err, GB_INTERNAL, "buildah has asked for a malformed mount");
    const mounted *source = find(table, path);
    /* Without a mount, what a step writes to a VOLUME stays in the image, as it does in Docker. */
    bool is_volume =
        strcmp(type, "overlay") == 0 ||
        (source && is_in_cache(table, source, GB_BUILD_CACHE "/*/*/*/userdata/buildah-volumes"));
    if (is_volume || is_standard(destination))
        return true;
    bool in_memory = strcmp(type, "tmpfs") == 0;
    bool allowed =
        in_memory ||
        (source && (is_in_context_or_stage(table, source) ||
                    is_in_cache(table, source, GB_BUILD_TMP "/" GB_BUILD_CACHE_MOUNTS "*")));
    if (!allowed) {
        GB_AUTO_FREE char *shown = gb_printable(destination);
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "the mount at %.200s leads outside the context, the stages and the cache "
                       "mounts",
                       shown);
    }
    json_array_append_new(mounts, json_pack("{s:s, s:s, s:s, s:[ss]}", "destination", destination,
                                            "type", in_memory ? "tmpfs" : "bind", "source",
                                            in_memory ? "tmpfs" : path, "options", "nodev",
                                            is_read_only(asked) ? "ro" : "rw"));
    return true;
}

bool gb_step_mounts(const json_t *asked, json_t *mounts, gb_error *err)
{
    GB_CLEANUP(table_release) mount_table table = {0};
    if (!table_read(&table))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot list the mounts");
    for (size_t i = 0; i < json_array_size(asked); i++)
        if (!add_mount(&table, json_array_get(asked, i), mounts, err))
            return false;
    return true;
}
