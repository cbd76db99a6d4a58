/* Images as mounted filesystems. Sandboxes share one filesystem for each flat image or layer, and
 * so its cache, while each has a read-only mount of its own. No mount is attached to a host
 * directory, and the kernel frees a filesystem and its loop device with its last mount. Safe with
 * threads. */
#ifndef GB_EXECD_IMAGE_MOUNTS_H
#define GB_EXECD_IMAGE_MOUNTS_H

#include <glovebox/error.h>
#include <pthread.h>

/* The filesystems that were used last, which stay mounted between sandboxes. */
typedef struct gb_image_mounts {
    int directory; /* of the images; borrowed */
    pthread_mutex_t mutex;
    struct gb_mounted_image *latest;
} gb_image_mounts;

/* A new mount of the open image. With `id_map`, as a user namespace takes it, the image's owners
 * appear as the host ids that they map to. A kernel that cannot do that leaves them as they are,
 * which grants nothing: that namespace then sees files of nobody's. With a `volume`
 * other than -1 the mount is writable, as gb_overlay_mount has it, and lacks the layer that is
 * for sandboxes without root. */
bool gb_image_mounts_open(gb_image_mounts *mounts, int image, const char *id_map, int volume,
                          int *mount, gb_error *err);

/* Lets go of images that were removed or replaced, so that their disk space comes back. */
void gb_image_mounts_prune(gb_image_mounts *mounts);

void gb_image_mounts_release(gb_image_mounts *mounts);

#endif
