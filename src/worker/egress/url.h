/* The URLs that the guard accepts, from a tenant or from a redirect. Neither is trusted. */
#ifndef GB_WORKER_EGRESS_URL_H
#define GB_WORKER_EGRESS_URL_H

#include "base/memory.h"

#include <glovebox/egress.h>

#define GB_URL_BYTES_MAX 16384

typedef struct gb_url {
    char *text;
    char host[GB_HOST_SIZE]; /* from gb_host_read, so not always a name */
    uint16_t port;
    bool https;
} gb_url;

#define GB_AUTO_URL GB_CLEANUP(gb_url_release) gb_url

/* `text` may be relative to `base`, unless that is NULL. Fails with GB_TOOL_VALIDATION, and never
 * quotes `text`. */
bool gb_url_read(const gb_url *base, const char *text, gb_url *url, gb_error *err);
void gb_url_release(gb_url *url);

bool gb_url_same_origin(const gb_url *one, const gb_url *other);

#endif
