/* Turning a source into its layers' archives and its settings. skopeo copies a container image to
 * an OCI layout, and checks its digests. */
#ifndef GB_BUILDER_UNPACK_H
#define GB_BUILDER_UNPACK_H

#include "builder/scratch.h"
#include "builder/source.h"

typedef struct gb_unpacked {
    gb_strings layers;    /* paths, the lowest first */
    gb_strings variables; /* its ENV as it is */
    char *user, *workdir; /* or NULL */
} gb_unpacked;

/* The part that needs root's network, logins or right to read, and opens no layer: it copies the
 * source to the confined work's directory. An archive is only opened, as `input`. */
bool gb_fetch_source(const gb_scratch *scratch, const gb_source *source, int *input, gb_error *err);

/* The rest, confined, with any archive as the standard input. */
bool gb_unpack(gb_source *source, gb_unpacked *parts, gb_error *err);
void gb_unpacked_release(gb_unpacked *parts);

#endif
