/* The keys under `ingress`, for web pages that sandboxes serve. */
#ifndef GB_CONFIG_SECTIONS_INGRESS_H
#define GB_CONFIG_SECTIONS_INGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct gb_ingress_config {
    char *listen; /* NULL while the ingress is off */
    char *domain; /* in lower case */
    bool https;   /* of the URLs, as is the port */
    uint64_t public_port;
    uint64_t max_connections;
} gb_ingress_config;

#endif
