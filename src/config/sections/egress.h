/* The keys under `egress`, `policy` and `credentials`. */
#ifndef GB_CONFIG_SECTIONS_EGRESS_H
#define GB_CONFIG_SECTIONS_EGRESS_H

#include "base/strings.h"

#include <glovebox/egress.h>

#define GB_APPROVAL_SECONDS_MAX (30ULL * 24 * 3600)

typedef enum gb_permission {
    GB_PERMISSION_DENY,
    GB_PERMISSION_ASK,
    GB_PERMISSION_ALLOW,
} gb_permission;

extern const char *const gb_permission_names[];

/* Where one secret may be sent, and by whom. */
typedef struct gb_credential_binding {
    char *name;
    char *secret_file;
    char *header;
    char *scheme;              /* such as "Bearer", which goes before the secret; or NULL */
    gb_strings tenants;        /* "*" stands for all */
    gb_strings hosts;          /* from gb_pattern_read */
    gb_strings methods, paths; /* each is empty for all */
    bool sandbox;              /* the broker may lend it to a sandbox's requests */
} gb_credential_binding;

typedef struct gb_credential_bindings {
    gb_credential_binding *items;
    size_t count;
} gb_credential_bindings;

#define GB_MIRROR_URL_SIZE 512

/* A package host that is answered from a URL of the operator's. A plain value. */
typedef struct gb_mirror {
    char host[GB_HOST_SIZE];
    char url[GB_MIRROR_URL_SIZE]; /* with no slash at its end */
    char server[GB_HOST_SIZE];    /* the URL's host, and no brackets around an address */
    uint16_t port;
    size_t path_at;              /* in `url` */
    char credential[GB_ID_SIZE]; /* or empty */
} gb_mirror;

typedef struct gb_mirrors {
    gb_mirror *items;
    size_t count;
} gb_mirrors;

typedef struct gb_egress_config {
    gb_egress_policy policy;
    gb_permission sandbox_network, package_install;
    uint64_t approval_seconds;
    uint64_t fetch_timeout_seconds, fetch_max_bytes;
    gb_credential_bindings credentials;
    gb_mirrors mirrors;
} gb_egress_config;

#endif
