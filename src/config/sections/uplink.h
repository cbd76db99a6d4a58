/* The keys that fit egress to a company's network: egress.upstream_proxy and egress.ca_file. */
#ifndef GB_CONFIG_SECTIONS_UPLINK_H
#define GB_CONFIG_SECTIONS_UPLINK_H

#include "base/buffer.h"
#include "egress/upstream.h"

typedef struct gb_uplink_config {
    char *proxy_url;       /* or NULL */
    char *credential_file; /* or NULL */
    gb_upstream upstream;  /* from the URL, without the credential */
    char *ca_file;         /* or NULL */
} gb_uplink_config;

/* What the operator should know of these settings, or NULL. */
const char *gb_uplink_warning(const gb_uplink_config *uplink);

/* The upstream proxy, with the credential from its file. */
bool gb_uplink_read_upstream(const gb_uplink_config *uplink, gb_upstream *upstream, gb_error *err);

#endif
