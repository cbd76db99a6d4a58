/* What the executor says of itself, for readiness, metrics and `glovebox ps`. */
#ifndef GB_WIRE_STATUS_H
#define GB_WIRE_STATUS_H

#include <glovebox/executor.h>
#include <jansson.h>

/* `port` is from gb_executor_open. GB_EXECUTION_UNAVAILABLE if it is unreachable or stopping.
 *
 *   {"mechanism", "pooled", "max_sandboxes",
 *    "vouch_ms",     how often each sandbox must be vouched for
 *    "pool_bytes",   the memory of the pooled sandboxes that are reserved for a tenant
 *    "queued",       sandboxes that wait for their turn to boot
 *    "features",     as protocol.h names them; missing before there were any
 *    "has_room",     whether it would now admit a sandbox of the default limits
 *    "sandboxes": [{"environment_id", "tenant_id", "run_id", "lease_epoch", "created_at_ms",
 *                   "expires_at_ms", "frozen",
 *                   "cpu_millicores", "cpu_ms", "memory_bytes", "disk_bytes"}],   as last sampled
 *    "pool_hits", "pool_misses", "pool_discarded",
 *    "reaped", "expired", "destroy_failures", "alerts"}     counts since it started */
bool gb_executor_status(gb_execution *port, json_t **status, gb_error *err);

/* The digest that an image's name has there, as "sha256:" and GB_SHA256_SIZE more bytes. */
bool gb_executor_image(gb_execution *port, const char *name, char *digest, gb_error *err);

#endif
