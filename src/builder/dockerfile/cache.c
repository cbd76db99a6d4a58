#include "builder/dockerfile/cache.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "builder/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define LOCK_RETRY_MS 200

static bool await_turn(const gb_scratch *scratch, int lock, gb_error *err)
{
    for (bool told = false; flock(lock, LOCK_EX | LOCK_NB) != 0; told = true) {
        if (errno != EWOULDBLOCK)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot lock the layer cache");
        if (!told)
            fputs("Waiting for another build to finish\n", stderr);
        if (gb_wait_fd(scratch->signals, POLLIN, gb_now_ms() + LOCK_RETRY_MS))
            return GB_FAIL(err, GB_INTERNAL, "interrupted");
    }
    return true;
}

bool gb_build_cache_open(const gb_scratch *scratch, gb_build_cache *cache, gb_error *err)
{
    if (!gb_make_directories(GB_CACHE_DIRECTORY, 0700) ||
        (cache->lock = open(GB_CACHE_DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open the layer cache");
    return await_turn(scratch, cache->lock, err) &&
           gb_cgroup_open_root(cache->lock, &cache->cgroups, err) &&
           ((gb_make_directories(GB_CACHE_STORAGE, 0755) &&
             chown(GB_CACHE_STORAGE, GB_CONFINED_FIRST_ID, GB_CONFINED_FIRST_ID) == 0) ||
            GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make the layer cache"));
}

void gb_build_cache_close(gb_build_cache *cache)
{
    gb_error left_to_the_next_build;
    if (cache->cgroups.version)
        gb_cgroup_remove(&cache->cgroups, &left_to_the_next_build);
    gb_strings_release(&cache->cgroups.directories);
    gb_close(&cache->lock);
}

bool gb_build_cache_clear(const char *image_dir, uint64_t *freed_bytes, gb_error *err)
{
    static const char *const measure[] = {"du", "--summarize", "--block-size=1", "old", NULL};
    GB_CLEANUP(gb_scratch_release) gb_scratch scratch = GB_NO_SCRATCH;
    GB_CLEANUP(gb_build_cache_close) gb_build_cache cache = {.lock = -1};
    GB_AUTO_BUFFER size = {0};
    if (!gb_scratch_enter(&scratch, image_dir, err) || !gb_build_cache_open(&scratch, &cache, err))
        return false;
    if (rename(GB_CACHE_STORAGE, "old") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot remove the layer cache");
    if (!gb_scratch_run(&scratch, (gb_host_tool){.argv = measure, .output = &size}, err))
        return false;
    *freed_bytes = strtoull(size.data, NULL, 10);
    return true;
}
