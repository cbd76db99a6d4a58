/* What all of an executor's sandboxes share. */
#ifndef GB_EXECD_HOST_H
#define GB_EXECD_HOST_H

#include "base/strings.h"
#include "cgroup/cgroup.h"
#include "config/sections/sandbox.h"
#include "config/sections/uplink.h"
#include "execd/image_mounts.h"
#include "execd/template.h"

#include <pthread.h>

typedef enum gb_program {
    GB_PROGRAM_ANCHOR,
    GB_PROGRAM_GUEST,
    GB_PROGRAM_KEEPER,
    GB_PROGRAM_PACKER,
    GB_PROGRAM_PROXY,
    GB_PROGRAM_COUNT,
} gb_program;

typedef struct gb_host {
    const gb_sandbox_config *config;
    const struct gb_mechanism *mechanism;
    int state, images; /* directories */
    gb_cgroup cgroup;
    gb_volume_template volume; /* of the default limits */
    gb_image_mounts image_mounts;
    /* Sealed copies. They can be run whoever owns the originals, and an upgrade on disk does not
     * mix two versions. */
    int programs[GB_PROGRAM_COUNT];

    pthread_mutex_t mutex;
    gb_strings verified, damaged; /* image files, by digest and stat */
    gb_strings upstream;          /* the arguments that tell a proxy of egress.upstream_proxy */
    pthread_mutex_t hashing;      /* so that a burst of requests hashes a new image once */
} gb_host;

/* Opens an image and marks it as in use. It checks each file against its digest, once. */
bool gb_host_open_image(gb_host *host, const char *digest, int *image, gb_error *err);

/* Sets the upstream proxy for the proxies that start from now on. */
bool gb_host_set_uplink(gb_host *host, const gb_uplink_config *uplink, gb_error *err);

/* Appends those arguments. */
void gb_host_add_upstream(gb_host *host, gb_strings *argv);

/* The digest of the default image, for free(). */
bool gb_host_default_image(const gb_host *host, char **digest, gb_error *err);

#endif
