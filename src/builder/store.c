#include "builder/store.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_TIMEOUT_MS (5 * 60 * 1000)

void gb_image_names(int directory, const gb_strings *entries, const char *digest, gb_strings *names)
{
    for (size_t i = 0; i < entries->count; i++) {
        char named[GB_IMAGE_DIGEST_SIZE];
        gb_error not_a_name;
        if (gb_image_resolve(directory, entries->items[i], named, &not_a_name) &&
            strcmp(named, digest) == 0)
            gb_strings_add(names, entries->items[i]);
    }
}

/* The wait has an end, since anyone who can read the directory can hold its lock. */
bool gb_image_lock(int directory, int *lock, gb_error *err)
{
    int64_t deadline = gb_now_ms() + LOCK_TIMEOUT_MS;
    *lock = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (flock(*lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || gb_now_ms() > deadline)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot lock the image directory");
        usleep(20000);
    }
    return true;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The files of all the layers that some image has, in order. */
static bool find_used_layers(int directory, const gb_strings *entries, gb_strings *used,
                             gb_error *err)
{
    for (size_t i = 0; i < entries->count; i++) {
        char digest[GB_IMAGE_DIGEST_SIZE];
        gb_image_index index;
        if (!gb_ends_with(entries->items[i], GB_INDEX_SUFFIX) ||
            !gb_image_file_digest(entries->items[i], digest))
            continue;
        if (!gb_image_describe(directory, digest, &index, err))
            return GB_WRAP(err, "%s", digest);
        for (size_t layer = 0; layer < index.count; layer++)
            gb_strings_adopt(used, gb_image_file(index.layers[layer].digest, GB_LAYER_SUFFIX));
    }
    if (used->count)
        qsort(used->items, used->count, sizeof *used->items, by_text);
    return true;
}

/* Call it with the lock. An index that cannot be read might name any layer. */
static void remove_unused_layers(int directory)
{
    GB_AUTO_STRINGS entries = {0};
    GB_AUTO_STRINGS used = {0};
    gb_error err;
    if (!gb_image_entries(directory, &entries, &err) ||
        !find_used_layers(directory, &entries, &used, &err)) {
        fprintf(stderr, "No layer was removed: %s\n", err.message);
        return;
    }
    for (char **file = entries.items; file < entries.items + entries.count; file++)
        if (gb_starts_with(*file, "sha256-") && gb_ends_with(*file, GB_LAYER_SUFFIX) &&
            !bsearch(file, gb_strings_vector(&used), used.count, sizeof *file, by_text))
            unlinkat(directory, *file, 0);
}

/* Makes a file root's and read-only, and hashes it. Confined work may have made it. */
static bool seal(const char *path, char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    char hex[GB_SHA256_SIZE];
    struct stat status;
    GB_AUTO_CLOSE int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) != 0 || !S_ISREG(status.st_mode) ||
        fchown(file, 0, 0) != 0 || fchmod(file, 0444) != 0 ||
        !gb_sha256_fd(file, UINT64_MAX, hex, NULL))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot save the new image");
    snprintf(digest, GB_IMAGE_DIGEST_SIZE, "sha256:%s", hex);
    return true;
}

/* A sound file with that digest stays, since sandboxes may hold its lock and share its cache. */
static bool move_in(int directory, const char *path, const char *digest, const char *suffix)
{
    char hex[GB_SHA256_SIZE];
    GB_AUTO_FREE char *name = gb_image_file(digest, suffix);
    GB_AUTO_CLOSE int old = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (old >= 0 && gb_sha256_fd(old, UINT64_MAX, hex, NULL) && gb_ends_with(digest, hex))
        return true;
    GB_AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    return fsync(file) == 0 && renameat(AT_FDCWD, path, directory, name) == 0;
}

/* The link is made in the working directory, so that it too arrives by a rename. */
static bool move_in_as(int directory, const char *path, const char *digest, const char *suffix,
                       const char *name)
{
    GB_AUTO_FREE char *file = gb_image_file(digest, suffix);
    return move_in(directory, path, digest, suffix) && symlink(file, "name") == 0 &&
           renameat(AT_FDCWD, "name", directory, name) == 0 && fsync(directory) == 0;
}

bool gb_image_install(int directory, const char *path, const char *name,
                      char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    GB_AUTO_CLOSE int lock = -1;
    return seal(path, digest, err) && gb_image_lock(directory, &lock, err) &&
           (move_in_as(directory, path, digest, GB_FLAT_SUFFIX, name) ||
            GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot install the image \"%s\"", name));
}

bool gb_new_image_add(gb_new_image *image, gb_layer_kind kind, const char *path, gb_error *err)
{
    char digest[GB_IMAGE_DIGEST_SIZE];
    if (!seal(path, digest, err))
        return false;
    gb_image_index_add(&image->index, kind, digest);
    gb_strings_add(&image->paths, path);
    gb_strings_add(&image->digests, digest);
    return true;
}

static bool move_in_layers(const gb_new_image *image, int directory)
{
    for (size_t i = 0; i < image->paths.count; i++)
        if (!move_in(directory, image->paths.items[i], image->digests.items[i], GB_LAYER_SUFFIX))
            return false;
    for (size_t i = 0; i < image->index.count; i++) {
        GB_AUTO_FREE char *flat = gb_image_file(image->index.layers[i].digest, GB_FLAT_SUFFIX);
        GB_AUTO_FREE char *layer = gb_image_file(image->index.layers[i].digest, GB_LAYER_SUFFIX);
        if (faccessat(directory, layer, F_OK, 0) != 0 &&
            linkat(directory, flat, directory, layer, 0) != 0)
            return false;
    }
    return fsync(directory) == 0;
}

bool gb_new_image_install(const gb_new_image *image, int directory, const char *name,
                          char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    GB_AUTO_FREE char *text = gb_image_index_format(&image->index);
    GB_AUTO_CLOSE int lock = -1;
    if (!gb_write_file(AT_FDCWD, "index", text, 0444))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot save the new image");
    if (!seal("index", digest, err) || !gb_image_lock(directory, &lock, err))
        return false;
    bool installed = (move_in_layers(image, directory) &&
                      move_in_as(directory, "index", digest, GB_INDEX_SUFFIX, name)) ||
                     GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot install the image \"%s\"", name);
    if (!installed)
        remove_unused_layers(directory);
    return installed;
}

void gb_new_image_release(gb_new_image *image)
{
    gb_strings_release(&image->paths);
    gb_strings_release(&image->digests);
}

static bool remove_entry(int directory, const char *entry, gb_error *err)
{
    return unlinkat(directory, entry, 0) == 0 ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot remove %s%s", entry,
                         geteuid() == 0 ? "" : " without being root");
}

static bool remove_image(int directory, const char *digest, const gb_strings *names, gb_error *err)
{
    GB_AUTO_CLOSE int image = -1;
    if (!gb_image_open(directory, digest, &image, err))
        return false;
    if (flock(image, LOCK_EX | LOCK_NB) != 0)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "the image %s is in use by a sandbox: stop the server that uses it first",
                       names->count ? names->items[0] : digest);
    for (size_t i = 0; i < names->count; i++)
        if (!remove_entry(directory, names->items[i], err))
            return false;
    GB_AUTO_FREE char *flat = gb_image_file(digest, GB_FLAT_SUFFIX);
    GB_AUTO_FREE char *index = gb_image_file(digest, GB_INDEX_SUFFIX);
    if (!remove_entry(directory, faccessat(directory, flat, F_OK, 0) == 0 ? flat : index, err))
        return false;
    remove_unused_layers(directory);
    return true;
}

bool gb_image_remove(int directory, const char *reference, gb_error *err)
{
    char resolved[GB_IMAGE_DIGEST_SIZE];
    bool by_digest = gb_starts_with(reference, "sha256:");
    GB_AUTO_CLOSE int lock = -1;
    if ((!by_digest && !gb_image_check_name(reference, err)) ||
        !gb_image_lock(directory, &lock, err))
        return false;
    if (!by_digest && !gb_image_resolve(directory, reference, resolved, err))
        return GB_FAIL(err, GB_NOT_FOUND,
                       "there is no image \"%s\": `glovebox image list` shows what is installed",
                       reference);
    const char *digest = by_digest ? reference : resolved;
    GB_AUTO_STRINGS entries = {0};
    GB_AUTO_STRINGS names = {0};
    if (!gb_image_entries(directory, &entries, err))
        return false;
    gb_image_names(directory, &entries, digest, &names);
    return !by_digest && names.count > 1 ? remove_entry(directory, reference, err)
                                         : remove_image(directory, digest, &names, err);
}
