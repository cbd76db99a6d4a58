/* Keys of the instance as a whole. */
#ifndef GB_CONFIG_SECTIONS_SERVICE_H
#define GB_CONFIG_SECTIONS_SERVICE_H

#include "base/strings.h"

#include <sys/types.h>

#define GB_DEFAULT_LISTEN "unix:/run/glovebox/api.sock"

typedef enum gb_deployment_mode {
    GB_DEVELOPMENT,
    GB_PRODUCTION,
} gb_deployment_mode;

extern const char *const gb_deployment_mode_names[]; /* ends in NULL */

typedef enum gb_auth_mode {
    GB_AUTH_DEV,
    GB_AUTH_TOKEN,
} gb_auth_mode;

extern const char *const gb_auth_mode_names[]; /* ends in NULL */

typedef struct gb_service_config {
    gb_deployment_mode deployment_mode;
    gb_auth_mode auth_mode;
    char *state_dir;
    char *worker_user; /* an account's name or a number; never root */
    uid_t worker_uid;  /* looked up from worker_user */
    gid_t worker_gid;
} gb_service_config;

/* What an operator should hear about settings that are allowed but unwise, or NULL. */
const char *gb_service_warning(const gb_service_config *service);

#endif
