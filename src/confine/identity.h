/* How a process gives up root, for good. Call it before starting a thread. */
#ifndef GB_CONFINE_IDENTITY_H
#define GB_CONFINE_IDENTITY_H

#include <glovebox/error.h>
#include <sys/types.h>

/* Takes the given ids, with no other group, no capability, no way to gain one by exec, and memory
 * that other processes of the same user cannot read. A process that is that user already keeps
 * its groups and bounding set, which only root can shed. */
bool gb_become(uid_t uid, gid_t gid, gb_error *err);

/* Empties the bounding set, so that no later exec can bring a capability back. */
bool gb_drop_bounding_set(gb_error *err);

/* Keeps only the capabilities in `mask`, a bit for each. */
bool gb_keep_capabilities(uint64_t mask, gb_error *err);

#endif
