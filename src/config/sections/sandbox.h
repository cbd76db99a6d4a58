/* The keys under `sandbox`. */
#ifndef GB_CONFIG_SECTIONS_SANDBOX_H
#define GB_CONFIG_SECTIONS_SANDBOX_H

#include <glovebox/execution.h>
#include <jansson.h>

#define GB_HOST_ID_COUNT 1048576
#define GB_GUEST_ID_COUNT 65536 /* of each sandbox with root */
#define GB_ROOT_HOST_ID_COUNT (2048 * GB_GUEST_ID_COUNT)

extern const char *const gb_root_policy_names[]; /* ends in NULL */

typedef enum gb_root_policy {
    GB_ROOT_DENY,
    GB_ROOT_ALLOW,
} gb_root_policy;

typedef enum gb_mechanism_kind {
    GB_MECHANISM_GVISOR,
    GB_MECHANISM_MICROVM,
    GB_MECHANISM_DOCKER,
    GB_MECHANISM_FAKE,
} gb_mechanism_kind;

extern const char *const gb_mechanism_names[]; /* ends in NULL */

typedef enum gb_accelerator {
    GB_ACCELERATOR_KVM,
    GB_ACCELERATOR_EMULATOR,
} gb_accelerator;

typedef struct gb_sandbox_config {
    gb_mechanism_kind mechanism;
    gb_accelerator accelerator;
    char *kernel, *modules; /* a microVM's */
    char *docker_socket;    /* NULL for Docker's usual one */
    char *image;
    char *image_dir;
    gb_limits limits;
    gb_limits ceilings;
    uint64_t hard_cap_seconds;
    uint64_t start_budget_seconds;
    uint64_t files_changed_max;
    uint64_t reaper_interval_seconds;
    uint64_t keep_grace_seconds;
    uint64_t destroy_failures_before_alert;
    bool trial_boot;
    uint64_t pool, pool_memory_bytes, pool_idle_seconds;
    json_t *pool_modules; /* an array of names for each image's name; or NULL */
    uint64_t max_sandboxes;
    uint64_t max_boots; /* 0 for a number that follows the host's CPUs */
    uint64_t turn_seconds, tenant_reserve_percent;
    uint64_t min_free_memory_bytes, min_free_disk_bytes;
    uint64_t memory_overcommit, disk_overcommit; /* times what the host has */
    uint64_t first_host_id; /* of the GB_HOST_ID_COUNT user and group ids that sandboxes take */
    uint64_t first_root_host_id; /* of GB_ROOT_HOST_ID_COUNT more, for sandboxes with root */
    gb_root_policy root;
    char *environment_passthrough_file;
} gb_sandbox_config;

#endif
