/* Some clients, such as Python's urllib, send http://[::1] and http://[::] to the proxy, and no
 * value of no_proxy stops them without breaking others. So the guest looks at the first request of
 * each connection to the proxy, and itself joins such a one to the server that listens inside. That
 * gives a client nothing that it could not dial. Every other connection goes on unread. */
#ifndef GB_GUEST_DETOURS_H
#define GB_GUEST_DETOURS_H

#include "base/watches.h"

/* One job's connections that are being looked at, or have been joined. */
typedef struct gb_detours {
    struct gb_detour *first;
} gb_detours;

/* Takes over a connection that is the proxy's after all. */
typedef struct gb_detour_exit {
    void (*pass_on)(void *context, int client);
    void *context;
} gb_detour_exit;

/* Takes over a descriptor that does not block. */
void gb_detours_add(gb_detours *detours, int client, const gb_detour_exit *to_proxy);

void gb_detours_watch(gb_detours *detours, gb_watches *watches);
void gb_detours_serve(gb_detours *detours, const gb_watches *watches,
                      const gb_detour_exit *to_proxy);
void gb_detours_close(gb_detours *detours);

/* Those of all jobs. */
size_t gb_detours_count(void);

#endif
