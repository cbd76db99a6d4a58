/* The confined part of an import, which turns what was fetched into EROFS files. */
#ifndef GB_BUILDER_CONVERT_H
#define GB_BUILDER_CONVERT_H

#include "builder/source.h"

/* What it leaves in its working directory: the first alone, or some of the others. */
#define GB_CONVERTED_FLAT "flat.erofs"
#define GB_CONVERTED_LAYER "layer-%zu.erofs" /* from 0 */
#define GB_CONVERTED_OWN "own.erofs"
#define GB_CONVERTED_PLAIN "plain.erofs"

/* Where it sees an installed image that takes the place of the source's first layer. */
#define GB_CONVERT_BASE "/base"

typedef struct gb_conversion {
    gb_source *source;
    const char *workspace_from, *description; /* or NULL */
    bool flat, has_base;
    size_t base_layers; /* how many the new layers go on. With 0, any base is written anew. */
} gb_conversion;

/* A gb_confined_function, whose context is a gb_conversion. */
bool gb_convert(void *context, gb_error *err);

#endif
