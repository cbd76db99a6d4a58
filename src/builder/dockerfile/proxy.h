/* A build's way out. Its network has only loopback, where this process listens. It reads nothing of
 * a connection, and hands each to a glovebox-proxy, as a keeper does. */
#ifndef GB_BUILDER_DOCKERFILE_PROXY_H
#define GB_BUILDER_DOCKERFILE_PROXY_H

#include "base/strings.h"
#include "base/watches.h"
#include "process/spawn.h"

#include <glovebox/egress.h>

typedef struct gb_build_proxy {
    int network;      /* the namespace */
    int listeners[2]; /* for buildah, and for steps */
    int control;
    gb_child process;
    gb_strings refused;       /* the first few, as "HOST:PORT (REASON)" */
    gb_strings unlisted;      /* the --allow flags that would admit some of them */
    int64_t first_refusal_ms; /* since the epoch */
} gb_build_proxy;

#define GB_NO_BUILD_PROXY ((gb_build_proxy){.network = -1, .listeners = {-1, -1}, .control = -1})

/* Puts GB_BUILD_PROXY_SOCKET in the directory `tools`. */
bool gb_build_proxy_start(gb_build_proxy *proxy, const gb_destination_list *allowed,
                          const gb_strings *upstream, int tools, gb_error *err);
void gb_build_proxy_stop(gb_build_proxy *proxy);

void gb_build_proxy_watch(const gb_build_proxy *proxy, gb_watches *watches);

/* Does what can be done without waiting. */
bool gb_build_proxy_serve(gb_build_proxy *proxy, gb_error *err);

/* A sentence on what was refused and what would help, for free(). NULL if nothing was. */
char *gb_build_proxy_refusals(const gb_build_proxy *proxy);

#endif
