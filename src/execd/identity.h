/* A sandbox's own host ids, for users and groups alike. No two live sandboxes share one, even under
 * different executors. */
#ifndef GB_EXECD_IDENTITY_H
#define GB_EXECD_IDENTITY_H

#include "config/sections/sandbox.h"

#include <sys/types.h>

typedef struct gb_identity {
    int claim;     /* closing it gives the ids back */
    uid_t runtime; /* root inside the sandbox */
    uid_t user;    /* runs the commands, and owns the files; with root, the same as `runtime` */
    uid_t keeper, proxy, anchor;
    bool root; /* it has GB_GUEST_ID_COUNT ids from `runtime` on */
} gb_identity;

bool gb_identity_claim(const gb_sandbox_config *config, bool root, gb_identity *identity,
                       gb_error *err);

/* Maps for user namespaces, for free(). The first maps the ids inside to the host's. */
char *gb_identity_guest_map(const gb_identity *identity);

/* The keeper is id 0 of its own. With root, each id inside is GB_KEEPER_FIRST_GUEST_ID higher. */
char *gb_identity_keeper_map(const gb_identity *identity);

/* With root, a volume holds the ids as they are inside, so that a copy suits any range. Host root,
 * which overlayfs writes as, is GB_GUEST_ID_COUNT there. */
char *gb_identity_volume_map(const gb_identity *identity);

#endif
