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
#define FILE_SUFFIX ".erofs"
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

char *gb_image_file(const char *digest)
{
    if (!gb_starts_with(digest, DIGEST_PREFIX) || !gb_is_sha256(digest + strlen(DIGEST_PREFIX)))
        return NULL;
    return gb_format(FILE_PREFIX "%s" FILE_SUFFIX, digest + strlen(DIGEST_PREFIX));
}

bool gb_image_file_digest(const char *file, char digest[GB_IMAGE_DIGEST_SIZE])
{
    if (strlen(file) != strlen(FILE_PREFIX FILE_SUFFIX) + HEX_LENGTH ||
        !gb_starts_with(file, FILE_PREFIX) || !gb_ends_with(file, FILE_SUFFIX))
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

bool gb_image_open(int directory, const char *digest, int *fd, gb_error *err)
{
    GB_AUTO_FREE char *file = gb_image_file(digest);
    if (!file)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "an image digest is \"" DIGEST_PREFIX "\" and 64 lower-case hex digits");
    GB_AUTO_CLOSE int image =
        openat(directory, file, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (image < 0 && errno != ENOENT && errno != ELOOP)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the image %s", digest);
    struct stat status;
    if (image < 0 || fstat(image, &status) != 0 || !S_ISREG(status.st_mode))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "unknown image digest %s: `glovebox image list` shows what is installed",
                       digest);
    *fd = gb_take_fd(&image);
    return true;
}
