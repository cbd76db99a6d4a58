#include "builder/store.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

bool gb_image_entries(int directory, gb_strings *entries, gb_error *err)
{
    GB_AUTO_FREE struct dirent **found = NULL;
    int count = scandirat(directory, ".", &found, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        gb_strings_add(entries, found[i]->d_name);
        free(found[i]);
    }
    return count >= 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot list the images");
}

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

bool gb_image_install(int directory, const char *path, const char *name,
                      char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    char hex[GB_SHA256_SIZE];
    GB_AUTO_CLOSE int image = open(path, O_RDONLY | O_CLOEXEC);
    if (image < 0 || !gb_sha256_fd(image, UINT64_MAX, hex, NULL) || fchmod(image, 0444) != 0 ||
        fsync(image) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot save the new image");
    snprintf(digest, GB_IMAGE_DIGEST_SIZE, "sha256:%s", hex);

    /* The link is made where the file was, so that it too arrives by a rename. */
    GB_AUTO_FREE char *file = gb_image_file(digest);
    if (renameat(AT_FDCWD, path, directory, file) != 0 || symlink(file, path) != 0 ||
        renameat(AT_FDCWD, path, directory, name) != 0 || fsync(directory) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot install the image \"%s\"", name);
    return true;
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
    GB_AUTO_FREE char *file = gb_image_file(digest);
    return remove_entry(directory, file, err);
}

bool gb_image_remove(int directory, const char *reference, gb_error *err)
{
    char resolved[GB_IMAGE_DIGEST_SIZE];
    bool by_digest = gb_starts_with(reference, "sha256:");
    if (!by_digest && !gb_image_check_name(reference, err))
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
