/* A sandbox's own host ids, for users and groups alike. No two live sandboxes share one, even under
 * different executors. */
#ifndef GB_EXECD_IDENTITY_H
#define GB_EXECD_IDENTITY_H

#include <glovebox/error.h>
#include <sys/types.h>

typedef struct gb_identity {
    int claim;     /* closing it gives the ids back */
    uid_t runtime; /* root inside the sandbox */
    uid_t user;    /* runs the commands, and owns the files */
    uid_t keeper, proxy, anchor;
} gb_identity;

bool gb_identity_claim(uint64_t first_host_id, gb_identity *identity, gb_error *err);

/* A user namespace's map of its root and the sandbox's user to these host ids. For free(). */
char *gb_identity_map(uid_t root, uid_t user);

#endif
