#include "builder/mount.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/confine.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <unistd.h>

#define READ_ONLY (MS_RDONLY | MS_NOSUID | MS_NODEV)

/* Mounts a file of the image directory at `place`. */
static bool mount_file(const gb_scratch *scratch, const char *digest, const char *suffix,
                       const char *place, gb_error *err)
{
    GB_AUTO_FREE char *name = gb_image_file(digest, suffix);
    GB_AUTO_FREE char *file = gb_format("%s/../%s", scratch->path, name);
    const char *const argv[] = {"mount", "--types=erofs", "--options=ro,loop,nosuid,nodev",
                                file,    place,           NULL};
    GB_AUTO_CLOSE int users = -1;
    if (!gb_make_directories(place, 0755))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path);
    if (!gb_confine_users(&users, err) || !gb_host_tool_run(&(gb_host_tool){.argv = argv}, err))
        return false;
    struct mount_attr mapped = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)users};
    GB_AUTO_CLOSE int tree = open_tree(AT_FDCWD, place, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return (umount2(place, MNT_DETACH) == 0 &&
            mount_setattr(tree, "", AT_EMPTY_PATH, &mapped, sizeof mapped) == 0 &&
            move_mount(tree, "", AT_FDCWD, place, MOVE_MOUNT_F_EMPTY_PATH) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "building on an installed image needs Linux 5.19");
}

static bool load_manifest(const char *top, gb_base_image *mounted, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_format("%s" GB_MANIFEST_PATH, top);
    return gb_manifest_load(path, &mounted->manifest, err);
}

/* The lowest directory is an empty one, since overlayfs takes no fewer than two. */
static bool stack_layers(const gb_scratch *scratch, gb_base_image *mounted, gb_error *err)
{
    GB_AUTO_FREE char *stage = gb_format("%s.layers", mounted->path);
    GB_AUTO_CLOSE int here = open(".", O_PATH | O_CLOEXEC);
    GB_AUTO_BUFFER options = {0};
    if (!gb_make_directories(stage, 0700) || !gb_make_directories(mounted->path, 0755) ||
        mount("tmpfs", stage, "tmpfs", 0, NULL) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path);
    bool ok = true;
    gb_buffer_append_text(&options, "lowerdir=");
    for (size_t i = mounted->index.count; ok && i-- > 0;) {
        const gb_layer *layer = &mounted->index.layers[i];
        GB_AUTO_FREE char *place = gb_format("%s/%zu", stage, i);
        ok = layer->kind == GB_LAYER_PLAIN ||
             (mount_file(scratch, layer->digest, GB_LAYER_SUFFIX, place, err) &&
              (layer->kind != GB_LAYER_OWN || load_manifest(place, mounted, err)));
        if (layer->kind == GB_LAYER_IMAGE)
            gb_buffer_printf(&options, "%zu:", i);
    }
    gb_buffer_append_text(&options, "empty");
    ok = ok && ((chdir(stage) == 0 && gb_make_directories("empty", 0755) &&
                 mount("overlay", mounted->path, "overlay", READ_ONLY, options.data) == 0) ||
                GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot stack the image's layers"));
    umount2(stage, MNT_DETACH);
    return (fchdir(here) == 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot change directory")) && ok;
}

bool gb_image_mount(const gb_scratch *scratch, const char *digest, const char *name,
                    gb_base_image *mounted, gb_error *err)
{
    if (!gb_image_open(scratch->images, digest, &mounted->lock, err) ||
        !gb_image_index_read(mounted->lock, &mounted->index, err))
        return false;
    if (flock(mounted->lock, LOCK_SH | LOCK_NB) != 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "the image %s is being removed", digest);
    mounted->path = gb_format("%s/%s", scratch->path, name);
    if (mounted->index.count)
        return stack_layers(scratch, mounted, err);
    return mount_file(scratch, digest, GB_FLAT_SUFFIX, mounted->path, err) &&
           load_manifest(mounted->path, mounted, err);
}

void gb_image_unmount(gb_base_image *mounted)
{
    if (mounted->path)
        umount2(mounted->path, MNT_DETACH);
    free(GB_TAKE(mounted->path));
    gb_close(&mounted->lock);
    gb_manifest_release(&mounted->manifest);
}
