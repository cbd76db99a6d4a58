#include "builder/import.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/confine.h"
#include "builder/convert.h"
#include "builder/mount.h"
#include "builder/store.h"
#include "builder/unpack.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define DESCRIPTION_MAX 500

static bool check_options(const gb_import_options *options, gb_error *err)
{
    if (options->workspace_from && options->workspace_from[0] != '/')
        return GB_FAIL(
            err, GB_BAD_REQUEST,
            "--workspace-from takes a directory's absolute path in the image, like /app");
    const char *description = options->description ? options->description : "";
    return (strlen(description) <= DESCRIPTION_MAX && !strpbrk(description, "\r\n") &&
            gb_is_utf8(description, strlen(description))) ||
           GB_FAIL(err, GB_BAD_REQUEST, "--description takes one line of up to %d bytes of UTF-8",
                   DESCRIPTION_MAX);
}

/* Starts the index with the layers of the base, unless those leave no room. */
static void build_on(const gb_base_image *base, const char *digest, gb_image_index *index)
{
    if (!base->index.count)
        gb_image_index_add(index, GB_LAYER_IMAGE, digest);
    for (size_t i = 0; i < base->index.count; i++)
        if (base->index.layers[i].kind == GB_LAYER_IMAGE)
            gb_image_index_add(index, GB_LAYER_IMAGE, base->index.layers[i].digest);
    if (index->count == GB_IMAGE_LAYERS_MAX)
        index->count = 0;
}

/* Adds a layer if the conversion has written it. */
static bool add_layer(gb_new_image *image, gb_layer_kind kind, const char *path, gb_error *err)
{
    return access(path, F_OK) != 0 || gb_new_image_add(image, kind, path, err);
}

static bool install(const gb_scratch *scratch, gb_new_image *image, const char *name,
                    char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    static const char flat[] = GB_CONFINED_WORK "/" GB_CONVERTED_FLAT;
    if (access(flat, F_OK) == 0)
        return gb_image_install(scratch->images, flat, name, digest, err);
    for (size_t i = 0, room = GB_IMAGE_LAYERS_MAX - image->index.count; i < room; i++) {
        GB_AUTO_FREE char *path = gb_format(GB_CONFINED_WORK "/" GB_CONVERTED_LAYER, i);
        if (!add_layer(image, GB_LAYER_IMAGE, path, err))
            return false;
    }
    return gb_new_image_add(image, GB_LAYER_OWN, GB_CONFINED_WORK "/" GB_CONVERTED_OWN, err) &&
           add_layer(image, GB_LAYER_PLAIN, GB_CONFINED_WORK "/" GB_CONVERTED_PLAIN, err) &&
           gb_new_image_install(image, scratch->images, name, digest, err);
}

static bool convert(const gb_scratch *scratch, gb_source *source, const gb_import_options *options,
                    gb_base_image *base, gb_image_index *index, gb_error *err)
{
    GB_AUTO_CLOSE int input = -1;
    fputs("[1/3] Fetching\n", stderr);
    if (!gb_confine_prepare(scratch, err) || !gb_fetch_source(scratch, source, &input, err) ||
        (options->base && !gb_image_mount(scratch, options->base, "base", base, err)))
        return false;
    if (options->base)
        build_on(base, options->base, index);
    /* A layered base still has its project in the place that it came from. */
    const char *inherited = base->index.count ? base->manifest.workspace : NULL;
    gb_conversion conversion = {
        .source = source,
        .workspace_from = options->workspace_from ? options->workspace_from : inherited,
        .description = options->description,
        .flat = options->flat,
        .has_base = options->base,
        .base_layers = index->count,
    };
    gb_confinement confinement = {.input = input,
                                  .binds = &(gb_bind){base->path, GB_CONVERT_BASE, false},
                                  .bind_count = conversion.has_base};
    return gb_confine(scratch, &confinement, gb_convert, &conversion, err);
}

bool gb_image_import(const char *image_dir, const char *source, const char *name,
                     const gb_import_options *options, char digest[GB_IMAGE_DIGEST_SIZE],
                     gb_error *err)
{
    GB_CLEANUP(gb_source_release) gb_source found = {0};
    if (!gb_image_check_name(name, err) || !check_options(options, err) ||
        !gb_source_find(source, options->authfile, &found, err))
        return false;
    GB_AUTO_FREE char *origin =
        options->origin ? gb_printable(options->origin) : gb_source_origin(source);
    GB_CLEANUP(gb_new_image_release) gb_new_image image = {0};
    snprintf(image.index.source, sizeof image.index.source, "%s", origin);
    GB_CLEANUP(gb_scratch_release) gb_scratch scratch = GB_NO_SCRATCH;
    GB_CLEANUP(gb_image_unmount) gb_base_image base = GB_NO_BASE_IMAGE;
    return (gb_scratch_enter(&scratch, image_dir, err) &&
            convert(&scratch, &found, options, &base, &image.index, err) &&
            install(&scratch, &image, name, digest, err)) ||
           GB_WRAP(err, "the image \"%s\" was not imported", name);
}
