/* Two HTTP proxies for the calling process's own clients, which reach any public HTTPS host and
 * nothing else: CONNECT to port 443 of a public name whose addresses are all off the denylist.
 *
 * They exist only through these constructors. No policy, grant or tool can select one, and no
 * sandbox can reach one. Each listens on loopback with no password, where the host's other users
 * can connect too. */
#ifndef GLOVEBOX_TRANSPORT_H
#define GLOVEBOX_TRANSPORT_H

#include <glovebox/egress.h>

typedef struct gb_transport gb_transport;

typedef struct gb_transport_options {
    size_t size;
    void *context;
    /* Runs on the transport's threads, one call at a time, before the client has its answer. If it
     * is NULL, each decision is a line of JSON on stderr. */
    void (*on_decision)(void *context, const gb_egress_decision *decision);
} gb_transport_options;

/* For the resources of a page in a browser. Every reason starts with "browser_". `options` may be
 * NULL. */
GB_API bool gb_browser_transport_new(const gb_transport_options *options, gb_transport **transport,
                                     gb_error *err);

/* For a one-click unsubscribe request. Every reason starts with "unsubscribe_". */
GB_API bool gb_unsubscribe_transport_new(const gb_transport_options *options,
                                         gb_transport **transport, gb_error *err);

/* "http://127.0.0.1:PORT", to give a client as its proxy. */
GB_API const char *gb_transport_proxy_url(const gb_transport *transport);

/* Ends every tunnel. No callback runs after it. */
GB_API void gb_transport_free(gb_transport *transport);

#endif
