#include "execd/host.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "images/index.h"

#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

bool gb_host_default_image(const gb_host *host, char **digest, gb_error *err)
{
    char resolved[GB_IMAGE_DIGEST_SIZE];
    if (!gb_image_resolve(host->images, host->config->image, resolved, err))
        return false;
    *digest = gb_copy_string(resolved);
    return true;
}

static bool is_listed(gb_host *host, const gb_strings *list, const char *version)
{
    GB_LOCKED(&host->mutex);
    return gb_strings_contain(list, version);
}

/* Puts the version in one of the host's two lists, unless another thread has done so. */
static bool hash_once(gb_host *host, const char *digest, int image, const char *version,
                      gb_error *err)
{
    GB_LOCKED(&host->hashing);
    if (is_listed(host, &host->verified, version) || is_listed(host, &host->damaged, version))
        return true;
    char actual[GB_SHA256_SIZE];
    if (!gb_sha256_fd(image, UINT64_MAX, actual, NULL))
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot read the image");
    bool intact = strcmp(actual, digest + strlen("sha256:")) == 0;
    pthread_mutex_lock(&host->mutex);
    gb_strings_add(intact ? &host->verified : &host->damaged, version);
    pthread_mutex_unlock(&host->mutex);
    return true;
}

static bool verify(gb_host *host, const char *what, const char *digest, int image, gb_error *err)
{
    struct stat file;
    if (fstat(image, &file) != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE, "cannot read the image");
    GB_AUTO_FREE char *version = gb_format("%s %ju %jd.%ld", digest, (uintmax_t)file.st_ino,
                                           (intmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    if (is_listed(host, &host->verified, version))
        return true;
    return hash_once(host, digest, image, version, err) &&
           (is_listed(host, &host->verified, version) ||
            GB_FAIL(err, GB_EXECUTION_REJECTED,
                    "the %s %s is damaged: make the image again with `glovebox image build` or "
                    "`glovebox image import`",
                    what, digest));
}

/* They stay installed for as long as their index does. */
static bool verify_layers(gb_host *host, int image, gb_error *err)
{
    gb_image_index index;
    bool sound = gb_image_index_read(image, &index, err);
    for (size_t i = 0; sound && i < index.count; i++) {
        const char *digest = index.layers[i].digest;
        GB_AUTO_CLOSE int layer = -1;
        sound = gb_layer_open(host->images, digest, &layer, err) &&
                verify(host, "layer", digest, layer, err);
    }
    return sound;
}

bool gb_host_open_image(gb_host *host, const char *digest, int *image, gb_error *err)
{
    GB_AUTO_CLOSE int opened = -1;
    if (!gb_image_open(host->images, digest, &opened, err))
        return false;
    if (flock(opened, LOCK_SH | LOCK_NB) != 0)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the image is being removed or replaced");
    if (!verify(host, "image", digest, opened, err) || !verify_layers(host, opened, err))
        return false;
    *image = gb_take_fd(&opened);
    return true;
}

bool gb_host_set_uplink(gb_host *host, const gb_uplink_config *uplink, gb_error *err)
{
    if (uplink->credential_file && access(uplink->credential_file, R_OK) != 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION,
                             "egress.upstream_proxy.credential_file must be where the executor can "
                             "see it, outside /etc/glovebox/secrets, and %s is not",
                             uplink->credential_file);
    if (gb_uplink_warning(uplink))
        GB_LOG(GB_WARNING, "egress.upstream_resolves",
               GB_TEXT("message", gb_uplink_warning(uplink)));
    GB_LOCKED(&host->mutex);
    gb_strings_release(&host->upstream);
    if (uplink->proxy_url) {
        gb_strings_add(&host->upstream, uplink->proxy_url);
        gb_strings_add(&host->upstream, gb_upstream_send_names[uplink->upstream.send]);
    }
    if (uplink->credential_file)
        gb_strings_add(&host->upstream, uplink->credential_file);
    return true;
}

void gb_host_add_upstream(gb_host *host, gb_strings *argv)
{
    GB_LOCKED(&host->mutex);
    for (size_t i = 0; i < host->upstream.count; i++)
        gb_strings_add(argv, host->upstream.items[i]);
}
