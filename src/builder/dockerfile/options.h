/* What a user and the configuration ask of one build. */
#ifndef GB_BUILDER_DOCKERFILE_OPTIONS_H
#define GB_BUILDER_DOCKERFILE_OPTIONS_H

#include "base/strings.h"
#include "builder/import.h"

#include <glovebox/egress.h>
#include <glovebox/execution.h>

typedef struct gb_dockerfile_options {
    const char *context;
    const char *file;     /* NULL for the context's own */
    const char *target;   /* a stage, or NULL for the last */
    gb_strings arguments; /* NAME=value */
    bool no_cache;
    gb_destination_list allowed;
    gb_strings upstream; /* glovebox-proxy's arguments for an upstream proxy */
    gb_limits limits;    /* its CPU, memory, processes and time, each for the whole build */
    uint64_t min_free_disk_bytes;
    gb_import_options import;
} gb_dockerfile_options;

#endif
