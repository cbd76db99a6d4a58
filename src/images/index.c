#include "images/index.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* An EROFS file starts with zeros. */
#define MAGIC "glovebox-layers "
#define VERSION "1"
#define INDEX_MAX 8192
#define DAMAGED "the image's index is damaged: import the image again"

static const char *const kinds[] = {"layer", "own", "plain"};

void gb_image_index_add(gb_image_index *index, gb_layer_kind kind, const char *digest)
{
    size_t kept = 0;
    for (size_t i = 0; i < index->count; i++)
        if (strcmp(index->layers[i].digest, digest) != 0)
            index->layers[kept++] = index->layers[i];
    index->layers[kept].kind = kind;
    snprintf(index->layers[kept].digest, GB_IMAGE_DIGEST_SIZE, "%s", digest);
    index->count = kept + 1;
}

char *gb_image_index_format(const gb_image_index *index)
{
    gb_buffer text = {0};
    gb_buffer_printf(&text, MAGIC VERSION "\nsource %s\n", index->source);
    for (size_t i = 0; i < index->count; i++)
        gb_buffer_printf(&text, "%s %s\n", kinds[index->layers[i].kind], index->layers[i].digest);
    return gb_buffer_take(&text);
}

static bool take_layer(gb_image_index *index, char *line)
{
    const char *key = strsep(&line, " ");
    size_t kind = 0;
    while (kind < GB_COUNT(kinds) && strcmp(key, kinds[kind]) != 0)
        kind++;
    if (kind == GB_COUNT(kinds) || !line || !gb_image_is_digest(line))
        return false;
    gb_layer_kind below = index->count ? index->layers[index->count - 1].kind : GB_LAYER_IMAGE;
    bool fits = kind == GB_LAYER_IMAGE
                    ? below == GB_LAYER_IMAGE && index->count < GB_IMAGE_LAYERS_MAX
                    : kind == below + 1;
    for (size_t i = 0; i < index->count; i++)
        fits = fits && strcmp(index->layers[i].digest, line) != 0;
    if (fits)
        gb_image_index_add(index, (gb_layer_kind)kind, line);
    return fits;
}

bool gb_image_index_parse(const char *text, gb_image_index *index, gb_error *err)
{
    *index = (gb_image_index){0};
    GB_AUTO_FREE char *lines = gb_copy_string(text);
    char *rest = lines;
    const char *first = strsep(&rest, "\n");
    if (gb_starts_with(first, MAGIC) && strcmp(first, MAGIC VERSION) != 0)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the image was made by a later Glovebox: upgrade, or import it again");
    const char *source = strsep(&rest, "\n");
    bool sound = gb_starts_with(first, MAGIC) && rest && gb_starts_with(source, "source ") &&
                 gb_ends_with(rest, "\n");
    if (sound)
        snprintf(index->source, sizeof index->source, "%s", source + strlen("source "));
    while (sound && *rest)
        sound = take_layer(index, strsep(&rest, "\n"));
    return sound || GB_FAIL(err, GB_EXECUTION_REJECTED, DAMAGED);
}

bool gb_image_index_read(int image, gb_image_index *index, gb_error *err)
{
    char text[INDEX_MAX + 1] = "";
    ssize_t length = pread(image, text, INDEX_MAX, 0);
    *index = (gb_image_index){0};
    if (length < 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot read the image");
    if (!gb_starts_with(text, MAGIC))
        return true;
    return gb_image_index_parse(text, index, err) &&
           ((length < INDEX_MAX && strlen(text) == (size_t)length) ||
            GB_FAIL(err, GB_EXECUTION_REJECTED, DAMAGED));
}
