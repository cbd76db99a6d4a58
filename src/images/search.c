#include "images/search.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

#define LATEST ":latest"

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

bool gb_image_describe(int directory, const char *digest, gb_image_index *index, gb_error *err)
{
    GB_AUTO_CLOSE int image = -1;
    return gb_image_open(directory, digest, &image, err) && gb_image_index_read(image, index, err);
}

bool gb_image_find_source(int directory, const char *source, char name[GB_ID_SIZE],
                          char digest[GB_IMAGE_DIGEST_SIZE])
{
    GB_AUTO_STRINGS entries = {0};
    gb_error ignored;
    gb_image_entries(directory, &entries, &ignored);
    for (size_t i = 0; i < entries.count; i++) {
        gb_image_index index;
        if (gb_image_resolve(directory, entries.items[i], digest, &ignored) &&
            gb_image_describe(directory, digest, &index, &ignored) && index.count &&
            strcmp(index.source, source) == 0) {
            snprintf(name, GB_ID_SIZE, "%s", entries.items[i]);
            return true;
        }
    }
    return false;
}

bool gb_image_match(int directory, const char *reference, char name[GB_ID_SIZE], gb_error *err)
{
    size_t length = strlen(reference) - (gb_ends_with(reference, LATEST) ? strlen(LATEST) : 0);
    GB_AUTO_FREE char *bare = gb_copy_bytes(reference, length);
    GB_AUTO_FREE char *tagged = gb_format("%s" LATEST, bare);
    GB_AUTO_FREE char *shown = gb_printable(reference);
    char digest[GB_IMAGE_DIGEST_SIZE];
    if (gb_image_resolve(directory, bare, digest, err))
        return gb_set_string(name, GB_ID_SIZE, bare);
    return gb_image_find_source(directory, bare, name, digest) ||
           gb_image_find_source(directory, tagged, name, digest) ||
           GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "the image %.300s is not installed: the server's operator can install it with "
                   "`glovebox image import %.300s NAME`",
                   shown, shown);
}
