/* The keys under `cluster`, for executors and workers on different hosts. */
#ifndef GB_CONFIG_SECTIONS_CLUSTER_H
#define GB_CONFIG_SECTIONS_CLUSTER_H

#include "base/strings.h"

#include <stdint.h>

#define GB_EXECUTOR_ADDRESS_SIZE 262 /* the longest host name, and a port */

typedef struct gb_nomad_config {
    char *address; /* NULL without Nomad */
    char *service, *namespace;
    char *token_file, *ca_file;
} gb_nomad_config;

typedef struct gb_cluster_config {
    char *listen;                         /* an executor's address for workers, or NULL */
    char *ca_file, *cert_file, *key_file; /* this host's service credential */
    gb_strings executors;                 /* HOST:PORT each */
    gb_nomad_config nomad;
    uint64_t worker_timeout_seconds, executor_timeout_seconds;
    bool has_executors; /* the worker uses those of the list or of Nomad, and no local one */
} gb_cluster_config;

/* Whether it is NAME:PORT, IPV4:PORT or [IPV6]:PORT. */
bool gb_is_executor_address(const char *text);

#endif
