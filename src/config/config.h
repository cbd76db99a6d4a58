/* The configuration file, read by the CLI and by each daemon for itself. It is trusted: only the
 * operator can write it. Secrets appear in it only as paths. Each section's header holds its
 * fields, and its source file their keys and defaults. */
#ifndef GB_CONFIG_CONFIG_H
#define GB_CONFIG_CONFIG_H

#include "config/sections/cluster.h"
#include "config/sections/egress.h"
#include "config/sections/ingress.h"
#include "config/sections/sandbox.h"
#include "config/sections/service.h"
#include "config/sections/storage.h"
#include "config/sections/tenants.h"
#include "config/sections/uplink.h"
#include "config/sections/worker.h"

#include <glovebox/error.h>

#define GB_DEFAULT_CONFIG "/etc/glovebox/glovebox.yaml"

typedef struct gb_config {
    char *file; /* NULL when all is default */
    struct gb_config_lines *lines;
    gb_service_config service;
    gb_sandbox_config sandbox;
    gb_worker_config worker;
    gb_tenants_config tenants;
    gb_storage_config storage;
    gb_egress_config egress;
    gb_uplink_config uplink;
    gb_cluster_config cluster;
    gb_ingress_config ingress;
} gb_config;

/* A NULL `file` means GB_DEFAULT_CONFIG if that exists. `overrides` is NULL, or "dotted.key=YAML"
 * strings ending in NULL, each of which takes the place of the file's value. */
bool gb_config_load(const char *file, const char *const *overrides, gb_config **config,
                    gb_error *err);
void gb_config_free(gb_config *config);
GB_DEFINE_AUTO(gb_config)

/* A size as the file takes it, and as people read it ("2 GiB"; for free()). */
bool gb_parse_size(const char *text, uint64_t *bytes, gb_error *err);
char *gb_format_size(uint64_t bytes);

#endif
