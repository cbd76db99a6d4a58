/* The keys under `tenants`. Read them through config/tenant.h, which applies the overrides. */
#ifndef GB_CONFIG_SECTIONS_TENANTS_H
#define GB_CONFIG_SECTIONS_TENANTS_H

#include <stddef.h>
#include <stdint.h>

/* How much one tenant may hold, and how fast it may ask. A burst is the size of a token bucket. */
typedef struct gb_tenant_quotas {
    uint64_t max_sandboxes; /* 0 for no cap but the executor's */
    uint64_t max_calls;
    uint64_t max_runs; /* that have not ended */
    uint64_t requests_per_second, request_burst;
    uint64_t runs_per_second, run_burst;
    uint64_t artifact_bytes, snapshot_bytes, audit_bytes;
} gb_tenant_quotas;

extern const char *const gb_origin_policy_names[]; /* ends in NULL */

typedef enum gb_origin_policy {
    GB_ORIGIN_DENY,
    GB_ORIGIN_ALLOW,
} gb_origin_policy;

/* The origins that an upload may claim, beside UPLOAD. */
typedef struct gb_upload_policy {
    gb_origin_policy knowledge_source, trajectory_export;
} gb_upload_policy;

typedef struct gb_tenant_overrides {
    struct gb_tenant_override *items;
    size_t count;
} gb_tenant_overrides;

typedef struct gb_tenants_config {
    gb_tenant_quotas quotas;  /* of a tenant with no override */
    gb_upload_policy uploads; /* likewise */
    gb_tenant_overrides overrides;
} gb_tenants_config;

#endif
