/* The flags of `glovebox image build DIR NAME`, and what they mean beside the configuration. */
#ifndef GB_CLI_DOCKERFILE_H
#define GB_CLI_DOCKERFILE_H

#include "builder/import.h"
#include "config/config.h"

typedef struct gb_dockerfile_flags {
    const char *file, *target, *memory, *pids, *timeout;
    gb_strings build_arguments, allow;
    bool no_cache;
} gb_dockerfile_flags;

bool gb_dockerfile_flags_given(const gb_dockerfile_flags *flags);

bool gb_build_from_dockerfile(const gb_config *config, const char *context, const char *name,
                              const gb_dockerfile_flags *flags, const gb_import_options *import,
                              char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

#endif
