/* Working on somebody else's image without host root's powers. */
#ifndef GB_BUILDER_CONFINE_H
#define GB_BUILDER_CONFINE_H

#include "builder/scratch.h"

/* The host ids of confined work, and after them that of a build's proxy. They begin where the
 * default ids from sandbox.first_host_id on end. */
#define GB_CONFINED_FIRST_ID 1880162304U
#define GB_CONFINED_IDS 65536U
#define GB_BUILD_PROXY_ID (GB_CONFINED_FIRST_ID + GB_CONFINED_IDS)

/* In the scratch directory, and under the confined root. */
#define GB_CONFINED_WORK "work"

typedef struct gb_bind {
    const char *host, *inside; /* directories */
    bool writable;
} gb_bind;

typedef struct gb_confinement {
    int input; /* becomes its standard input, or -1 */
    const gb_bind *binds;
    size_t bind_count;
    bool network; /* the host's, in place of none */
    /* Both may be NULL, and get the function's context. The first runs in the new process while it
     * is still host root, and sets errno. The second runs here, and returns true once `child` is
     * readable; after false the process is killed. */
    bool (*prepare)(void *context);
    bool (*watch)(void *context, int child, gb_error *err);
} gb_confinement;

typedef bool gb_confined_function(void *context, gb_error *err);

/* Makes GB_CONFINED_WORK, if it is missing, for the confined root to own. Once confined code has
 * run, whatever is in there may be a link that leads anywhere. */
bool gb_confine_prepare(const gb_scratch *scratch, gb_error *err);

/* A new user namespace of those ids. */
bool gb_confine_users(int *users, gb_error *err);

/* Calls `function` in a copy of this process, which is root of a user namespace and has no other
 * descriptor than 0, 1 and 2. It sees the host's programs and settings read-only, a few devices,
 * its own processes, and GB_CONFINED_WORK as its working directory. Everything that it started has
 * ended when this returns. */
bool gb_confine(const gb_scratch *scratch, const gb_confinement *confinement,
                gb_confined_function *function, void *context, gb_error *err);

#endif
