#include "execd/startup.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "execd/mechanisms/mechanism.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U /* since Linux 6.3, where a host may require it */
#endif

static const char *const program_names[GB_PROGRAM_COUNT] = {
    "glovebox-anchor", "glovebox-guest", "glovebox-keeper", "glovebox-packer", "glovebox-proxy",
};

static bool load_program(const char *name, int *copy, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_sibling_program(name);
    GB_AUTO_CLOSE int original = open(path, O_RDONLY | O_CLOEXEC);
    if (original < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot open %s", path);
    GB_AUTO_CLOSE int sealed = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_EXEC);
    if (sealed < 0 && errno == EINVAL)
        sealed = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    ssize_t copied;
    while ((copied = sendfile(sealed, original, NULL, 1 << 30)) > 0)
        continue;
    GB_AUTO_FREE char *link = gb_format("/proc/self/fd/%d", sealed);
    if (copied < 0 || fchmod(sealed, 0555) != 0 ||
        fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0 ||
        (*copy = open(link, O_RDONLY | O_CLOEXEC)) < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot load %s", path);
    return true;
}

static bool check_default_image(gb_host *host, gb_error *err)
{
    const gb_sandbox_config *config = host->config;
    host->images = open(config->image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (host->images < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION,
                             "there are no images; run `glovebox image build %s` (%s)",
                             config->image, config->image_dir);
    host->image_mounts.directory = host->images;
    GB_AUTO_FREE char *digest = NULL;
    GB_AUTO_CLOSE int image = -1;
    if (!gb_host_default_image(host, &digest, err) ||
        !gb_host_open_image(host, digest, &image, err))
        return false;
    GB_LOG(GB_INFO, "image.verified", GB_TEXT("image", config->image), GB_TEXT("digest", digest));
    return true;
}

bool gb_host_open(const gb_sandbox_config *config, int state, gb_host *host, gb_error *err)
{
    *host = (gb_host){.config = config, .state = state, .images = -1};
    pthread_mutex_init(&host->mutex, NULL);
    pthread_mutex_init(&host->hashing, NULL);
    pthread_mutex_init(&host->image_mounts.mutex, NULL);
    for (size_t i = 0; i < GB_PROGRAM_COUNT; i++)
        host->programs[i] = -1;
    if (!gb_cgroup_open_root(state, &host->cgroup, err) ||
        !gb_mechanism_choose(config, &host->mechanism, err))
        return false;
    for (size_t i = 0; i < GB_PROGRAM_COUNT; i++)
        if (!load_program(program_names[i], &host->programs[i], err))
            return false;
    gb_disk_make_template(state, &config->limits, &host->volume);
    return check_default_image(host, err) &&
           (!host->mechanism->prepare || host->mechanism->prepare(host, err));
}

void gb_host_close(gb_host *host)
{
    gb_error err;
    if (host->cgroup.version && !gb_cgroup_remove(&host->cgroup, &err))
        GB_LOG(GB_ERROR, "cgroup.left", GB_TEXT("message", err.message));
    gb_strings_release(&host->cgroup.directories);
    gb_strings_release(&host->verified);
    gb_strings_release(&host->damaged);
    gb_strings_release(&host->upstream);
    gb_image_mounts_release(&host->image_mounts);
    gb_volume_template_release(&host->volume);
    for (size_t i = 0; i < GB_PROGRAM_COUNT; i++)
        gb_close(&host->programs[i]);
    gb_close(&host->images);
    gb_close(&host->state);
    pthread_mutex_destroy(&host->hashing);
    pthread_mutex_destroy(&host->mutex);
}
