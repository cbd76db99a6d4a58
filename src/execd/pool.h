/* The pool: sandboxes that wait, booted, for a run. Each is handed out once.
 *
 * The standing part is sandbox.pool sandboxes of the default image and limits, for anybody. The
 * rest follows demand: each sandbox that a tenant starts earns it a reserved one of the same kind.
 * Those share sandbox.pool_memory_bytes, and the tenant that has the most gives way first.
 *
 * refill.c boots them. All of this needs the fleet's mutex. */
#ifndef GB_EXECD_POOL_H
#define GB_EXECD_POOL_H

#include "execd/table.h"

bool gb_pool_is_reserved(const gb_environment *environment);

/* The best environment for the spec, whose image is open as `image`, or NULL. The caller claims it.
 */
gb_environment *gb_pool_take(gb_fleet *fleet, const gb_spec *spec, int image);

/* The spec has got a sandbox, which `taken` is if it came from the pool. Orders the next. */
void gb_pool_note_use(gb_fleet *fleet, const gb_spec *spec, const gb_environment *taken,
                      bool had_to_wait);

void gb_pool_remove_order(gb_pool *pool, size_t index);

/* The memory of the reserved sandboxes, as last measured. */
uint64_t gb_pool_reserved_bytes(const gb_fleet *fleet);

/* Ends pooled sandboxes until the reserved ones fit their budget, and that many places are free. */
void gb_pool_trim(gb_fleet *fleet, uint64_t free_places);

void gb_pool_discard(gb_environment *environment, const char *cause);

/* Ends them all, and boots none for a while. */
void gb_pool_empty(gb_fleet *fleet, const char *cause);

/* If the host is short of memory or disk, empties the pool and waits for what it held, without the
 * mutex. Returns whether there was anything to wait for. */
bool gb_pool_give_way(gb_fleet *fleet);

#endif
