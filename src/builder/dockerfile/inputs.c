#include "builder/dockerfile/inputs.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/confine.h"
#include "process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEXT_MAX (1024 * 1024)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool exists(const char *path)
{
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool lies_in(const char *directory, const char *path)
{
    return path && gb_starts_with(path, directory) &&
           (strchr("/", path[strlen(directory)]) || strcmp(directory, "/") == 0);
}

/* Whether the path passes through the context, whose links its author chose. */
static bool is_by_way_of(const char *context, const char *path)
{
    GB_AUTO_FREE char *copy = gb_copy_string(path);
    for (char *parent = dirname(copy);; parent = dirname(parent)) {
        GB_AUTO_FREE char *real = realpath(parent, NULL);
        if (real && strcmp(real, context) == 0)
            return true;
        if (strcmp(parent, "/") == 0 || strcmp(parent, ".") == 0 || gb_ends_with(parent, ".."))
            return lies_in(context, real);
    }
}

static bool read_text(const char *context, const char *path, char **text, gb_error *err)
{
    GB_AUTO_FREE char *real = realpath(path, NULL);
    struct stat status;
    if (real && is_by_way_of(context, path) &&
        !(lies_in(context, real) && stat(real, &status) == 0 && S_ISREG(status.st_mode)))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "%s is not a regular file, or is a link that leads out of the context",
                       path);
    GB_AUTO_BUFFER raw = {0};
    if (!gb_read_file(AT_FDCWD, path, TEXT_MAX, &raw))
        return errno == EFBIG ? GB_FAIL(err, GB_BAD_REQUEST, "%s is larger than 1 MiB", path)
                              : GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read %s", path);
    if (raw.length && strlen(raw.data) != raw.length)
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is in UTF-16, or is not text: save it as UTF-8",
                       path);
    const char *at = raw.length ? raw.data : "";
    gb_buffer clean = {0};
    for (at += gb_starts_with(at, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0; *at; at++)
        if (!gb_starts_with(at, "\r\n"))
            gb_buffer_append(&clean, at, 1);
    *text = gb_buffer_take(&clean);
    return true;
}

/* The first that exists, or else the first. Each is for free(), and so is the result. */
static char *first_of(char *first, char *second)
{
    bool takes_second = !exists(first) && exists(second);
    free(takes_second ? first : second);
    return takes_second ? second : first;
}

bool gb_build_inputs_read(const char *context, const char *file, const char *authfile,
                          gb_build_inputs *inputs, gb_error *err)
{
    GB_AUTO_FREE char *as_directory = gb_format("%s/", context);
    if (!*context || !(inputs->context = realpath(as_directory, NULL)))
        return GB_FAIL(err, GB_BAD_REQUEST, "the context \"%s\" is not a directory", context);
    GB_AUTO_FREE char *path =
        file
            ? first_of(gb_copy_string(file), gb_format("%s/%s", context, file))
            : first_of(gb_format("%s/Dockerfile", context), gb_format("%s/Containerfile", context));
    GB_AUTO_FREE char *ignore = first_of(gb_format("%s.dockerignore", path),
                                         first_of(gb_format("%s/.dockerignore", context),
                                                  gb_format("%s/.containerignore", context)));
    if (!exists(ignore))
        inputs->ignore = gb_copy_string("");
    return read_text(inputs->context, path, &inputs->dockerfile, err) &&
           (inputs->ignore || read_text(inputs->context, ignore, &inputs->ignore, err)) &&
           (!authfile || read_text(inputs->context, authfile, &inputs->login, err));
}

void gb_build_inputs_release(gb_build_inputs *inputs)
{
    free(inputs->context);
    free(inputs->dockerfile);
    free(inputs->ignore);
    free(inputs->login);
}

/* An owner or a group of the context that lies beyond the confined ids takes one of the last two.
 */
static char *context_id_map(const struct stat *context)
{
    const uint32_t plain = GB_CONFINED_IDS - 2;
    gb_buffer map = {0};
    gb_buffer_printf(&map, "0 %u %u\n", GB_CONFINED_FIRST_ID, plain);
    if (context->st_uid >= plain)
        gb_buffer_printf(&map, "%u %u 1\n", context->st_uid, GB_CONFINED_FIRST_ID + plain);
    if (context->st_gid >= plain && context->st_gid != context->st_uid)
        gb_buffer_printf(&map, "%u %u 1\n", context->st_gid, GB_CONFINED_FIRST_ID + plain + 1);
    return gb_buffer_take(&map);
}

bool gb_build_mount_context(const gb_build_inputs *inputs, const char *place, gb_error *err)
{
    struct stat status;
    GB_AUTO_CLOSE int tree =
        open_tree(AT_FDCWD, inputs->context, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0 || fstat(tree, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot mount the context");
    GB_AUTO_FREE char *map = context_id_map(&status);
    GB_AUTO_CLOSE int users = -1;
    if (!gb_user_namespace_new(map, &users, err))
        return false;
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    struct mount_attr mapped = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)users};
    /* EINVAL: the filesystem cannot map ids, so buildah reads only what anyone may. */
    bool mounted =
        mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0 &&
        (mount_setattr(tree, "", AT_EMPTY_PATH, &mapped, sizeof mapped) == 0 || errno == EINVAL) &&
        mkdir(place, 0700) == 0 &&
        move_mount(tree, "", AT_FDCWD, place, MOVE_MOUNT_F_EMPTY_PATH) == 0;
    return mounted || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot mount the context");
}
