/* What the three programs of a build agree on.
 *
 *   glovebox                          root; accepts connections, and hands them to glovebox-proxy
 *     +- buildah                      confined, on a network that has only loopback
 *          +- glovebox-build-runtime  buildah's OCI runtime; one for each RUN
 *               +- gVisor
 *                    +- glovebox-build-init   process 1; the step's command is its child
 *
 * For each connection to the proxy's port inside gVisor, process 1 sends one byte on its channel,
 * and the runtime answers with one byte and a socket that is connected to GB_BUILD_PROXY_SOCKET. */
#ifndef GB_BUILDER_DOCKERFILE_STEP_H
#define GB_BUILDER_DOCKERFILE_STEP_H

/* As buildah sees them. The first is root's, and read-only. */
#define GB_BUILD_TOOLS "/build"
#define GB_BUILD_CONTEXT "/context"
#define GB_BUILD_CACHE "/cache"
#define GB_BUILD_TMP GB_BUILD_CACHE "/tmp"

#define GB_BUILD_RUNTIME "glovebox-build-runtime"
#define GB_BUILD_INIT "glovebox-build-init"
#define GB_BUILD_PROXY_SOCKET "proxy.sock"

/* Where buildah keeps the directories of `RUN --mount=type=cache`, in GB_BUILD_TMP. Later versions
 * add a number. */
#define GB_BUILD_CACHE_MOUNTS "buildah-cache"

/* On loopback, both for buildah and inside a step. */
#define GB_BUILD_PROXY_PORT 13128
#define GB_BUILD_PROXY_URL "http://127.0.0.1:13128"

#define GB_BUILD_CHANNEL_FD 3

/* gVisor covers an empty /tmp with memory, where the next step would not find this one's files. So
 * the runtime puts this file there, and process 1 removes it. */
#define GB_BUILD_TMP_FILLER ".glovebox-build"

#endif
