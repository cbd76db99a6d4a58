/* The keys under `egress`, `policy` and `credentials`. */
#ifndef GB_CONFIG_SECTIONS_EGRESS_H
#define GB_CONFIG_SECTIONS_EGRESS_H

#include <glovebox/egress.h>

typedef struct gb_egress_config {
    gb_egress_policy policy;
} gb_egress_config;

#endif
