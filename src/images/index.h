/* The index of a layered image: a small text file, whose digest is the image's. It names the layers
 * by their digests, the lowest first.
 *
 *   glovebox-layers 1
 *   source registry.example.com/app:1
 *   layer sha256:...
 *   own sha256:...
 *   plain sha256:...
 *
 * A layer is an EROFS file for overlayfs to stack. It has no extended attributes, and no devices
 * but the whiteouts that mark what it deletes. */
#ifndef GB_IMAGES_INDEX_H
#define GB_IMAGES_INDEX_H

#include "images/catalog.h"

#include <stddef.h>

#define GB_IMAGE_LAYERS_MAX 32 /* of GB_LAYER_IMAGE */
#define GB_INDEX_LAYERS_MAX (GB_IMAGE_LAYERS_MAX + 2)
#define GB_IMAGE_SOURCE_SIZE 1024

/* In the order of the stack. There is at most one each of the last two. */
typedef enum gb_layer_kind {
    GB_LAYER_IMAGE,
    GB_LAYER_OWN,   /* the mount points, the manifest and the like */
    GB_LAYER_PLAIN, /* only for a sandbox without root, whose user may read everything */
} gb_layer_kind;

typedef struct gb_layer {
    gb_layer_kind kind;
    char digest[GB_IMAGE_DIGEST_SIZE];
} gb_layer;

typedef struct gb_image_index {
    char source[GB_IMAGE_SOURCE_SIZE]; /* one printable line */
    size_t count;                      /* 0 for a flat image */
    gb_layer layers[GB_INDEX_LAYERS_MAX];
} gb_image_index;

/* Puts a layer on top of an index that has room. overlayfs takes no layer twice, so an equal one
 * further down goes: the new one would hide all of it. */
void gb_image_index_add(gb_image_index *index, gb_layer_kind kind, const char *digest);

/* For free(). */
char *gb_image_index_format(const gb_image_index *index);

/* Both fail with GB_EXECUTION_REJECTED. The second takes any open image, flat or not. */
bool gb_image_index_parse(const char *text, gb_image_index *index, gb_error *err);
bool gb_image_index_read(int image, gb_image_index *index, gb_error *err);

#endif
