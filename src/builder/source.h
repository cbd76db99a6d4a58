/* What the SOURCE of an import is: a prefix may say, and otherwise its contents do. */
#ifndef GB_BUILDER_SOURCE_H
#define GB_BUILDER_SOURCE_H

#include <glovebox/error.h>

typedef enum gb_source_kind {
    GB_SOURCE_REGISTRY,
    GB_SOURCE_OCI_LAYOUT,
    GB_SOURCE_OCI_ARCHIVE,
    GB_SOURCE_DOCKER_ARCHIVE,
    GB_SOURCE_ROOT_ARCHIVE,
    GB_SOURCE_ROOT_DIRECTORY,
    GB_SOURCE_ARCHIVE, /* of one of those kinds, until gb_source_identify has looked */
} gb_source_kind;

typedef struct gb_source {
    gb_source_kind kind;
    char *place;            /* a registry reference, or an absolute path */
    char *tag;              /* which of a layout's or an archive's images, or NULL */
    char *authfile;         /* an absolute path, or NULL */
    const char *compressor; /* the program that reads a compressed archive, or NULL */
} gb_source;

bool gb_source_find(const char *text, const char *authfile, gb_source *source, gb_error *err);
void gb_source_release(gb_source *source);

/* Tells an archive's kind from an uncompressed copy. Call it confined. */
bool gb_source_identify(gb_source *source, const char *copy, gb_error *err);

/* How an image records that SOURCE: printable, and with any path absolute. For free(). */
char *gb_source_origin(const char *text);

#endif
