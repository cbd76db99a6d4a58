/* Keys of the API, its tenants and its runs. */
#ifndef GB_CONFIG_SECTIONS_WORKER_H
#define GB_CONFIG_SECTIONS_WORKER_H

#include "base/strings.h"

typedef struct gb_worker_config {
    gb_strings listen;
} gb_worker_config;

#endif
