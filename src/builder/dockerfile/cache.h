/* The layer cache: buildah's storage, in the image directory. Builds take turns with it. */
#ifndef GB_BUILDER_DOCKERFILE_CACHE_H
#define GB_BUILDER_DOCKERFILE_CACHE_H

#include "builder/scratch.h"
#include "cgroup/cgroup.h"

/* From a scratch directory. It belongs to the confined root, and only host root can reach it. */
#define GB_CACHE_DIRECTORY "../.dockerfile-cache"
#define GB_CACHE_STORAGE GB_CACHE_DIRECTORY "/buildah"

typedef struct gb_build_cache {
    int lock;
    gb_cgroup cgroups; /* recorded in the cache, so that the next build can remove a killed one's */
} gb_build_cache;

/* Waits for its turn. */
bool gb_build_cache_open(const gb_scratch *scratch, gb_build_cache *cache, gb_error *err);
void gb_build_cache_close(gb_build_cache *cache);

/* Empties it, and takes over the process as gb_scratch_enter does. */
bool gb_build_cache_clear(const char *image_dir, uint64_t *freed_bytes, gb_error *err);

#endif
