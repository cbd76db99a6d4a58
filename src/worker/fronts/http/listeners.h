/* The API's sockets and its TLS key, opened while the worker is still root. */
#ifndef GB_WORKER_FRONTS_HTTP_LISTENERS_H
#define GB_WORKER_FRONTS_HTTP_LISTENERS_H

#include "worker/fronts/http/certificate.h"

typedef struct gb_listener {
    const char *name; /* as `listen` spells it */
    int fd;
    bool tcp;
    bool tls;
    const struct gb_dialect *dialect; /* NULL for our own API */
} gb_listener;

typedef struct gb_listeners {
    gb_listener *items;
    size_t count;
    gb_certificates certificates;
} gb_listeners;

bool gb_listeners_open(const gb_config *config, gb_listeners **listeners, gb_error *err);

/* Opens one more, which serves a dialect. */
bool gb_listeners_add(gb_listeners *listeners, const gb_config *config, const char *name,
                      const struct gb_dialect *dialect, gb_error *err);
void gb_listeners_free(gb_listeners *listeners);
GB_DEFINE_AUTO(gb_listeners)

#endif
