#include "images/catalog.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIGEST_PREFIX "sha256:"
#define FILE_PREFIX "sha256-"
#define HEX_LENGTH (GB_SHA256_SIZE - 1)

bool gb_image_check_name(const char *name, gb_error *err)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789._-");
    if (length > 0 && length < GB_ID_SIZE && !name[length] && !strchr("._-", name[0]) &&
        !gb_starts_with(name, FILE_PREFIX))
        return true;
    GB_AUTO_FREE char *shown = gb_printable(name);
    return GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "\"%.80s\" cannot name an image: use up to 63 lower-case letters, digits, dots, "
                   "dashes and underscores, starting with a letter or digit but not \"%s\"",
                   shown, FILE_PREFIX);
}

bool gb_image_is_digest(const char *text)
{
    return gb_starts_with(text, DIGEST_PREFIX) && gb_is_sha256(text + strlen(DIGEST_PREFIX));
}

char *gb_image_file(const char *digest, const char *suffix)
{
    return gb_format(FILE_PREFIX "%s%s", digest + strlen(DIGEST_PREFIX), suffix);
}

bool gb_image_file_digest(const char *file, char digest[GB_IMAGE_DIGEST_SIZE])
{
    const char *suffix = strchrnul(file, '.');
    if ((size_t)(suffix - file) != strlen(FILE_PREFIX) + HEX_LENGTH ||
        !gb_starts_with(file, FILE_PREFIX) ||
        (strcmp(suffix, GB_FLAT_SUFFIX) != 0 && strcmp(suffix, GB_INDEX_SUFFIX) != 0))
        return false;
    GB_AUTO_FREE char *hex = gb_copy_bytes(file + strlen(FILE_PREFIX), HEX_LENGTH);
    if (!gb_is_sha256(hex))
        return false;
    snprintf(digest, GB_IMAGE_DIGEST_SIZE, DIGEST_PREFIX "%s", hex);
    return true;
}

bool gb_image_resolve(int directory, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                      gb_error *err)
{
    if (!gb_image_check_name(name, err))
        return false;
    char file[NAME_MAX + 1] = "";
    if (readlinkat(directory, name, file, sizeof file - 1) < 0 && errno == EACCES)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot look up the image \"%s\"", name);
    if (faccessat(directory, file, F_OK, 0) != 0 || !gb_image_file_digest(file, digest))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "there is no image \"%s\": build it as root with `glovebox image build %s`, "
                       "or bring your own with `glovebox image import SOURCE %s`",
                       name, name, name);
    return true;
}

/* Sets errno, to ENOENT for anything that is not a regular file. */
static int open_file(int directory, const char *digest, const char *suffix)
{
    GB_AUTO_FREE char *name = gb_image_file(digest, suffix);
    GB_AUTO_CLOSE int file =
        openat(directory, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode))
        return gb_take_fd(&file);
    if (file >= 0 || errno == ELOOP)
        errno = ENOENT;
    return -1;
}

bool gb_image_open(int directory, const char *digest, int *fd, gb_error *err)
{
    if (!gb_image_is_digest(digest))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "an image digest is \"" DIGEST_PREFIX "\" and 64 lower-case hex digits");
    int image = open_file(directory, digest, GB_FLAT_SUFFIX);
    if (image < 0 && errno == ENOENT)
        image = open_file(directory, digest, GB_INDEX_SUFFIX);
    if (image < 0 && errno != ENOENT)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the image %s", digest);
    if (image < 0)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "unknown image digest %s: `glovebox image list` shows what is installed",
                       digest);
    *fd = image;
    return true;
}

bool gb_layer_open(int directory, const char *digest, int *fd, gb_error *err)
{
    *fd = open_file(directory, digest, GB_LAYER_SUFFIX);
    if (*fd < 0 && errno == ENOENT)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the image's layer %s is missing: import the image again", digest);
    return *fd >= 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the layer %s", digest);
}
