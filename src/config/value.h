/* Turning one node into one field, within the config module. */
#ifndef GB_CONFIG_VALUE_H
#define GB_CONFIG_VALUE_H

#include "config/key.h"

/* A missing or null node stands for the key's default. */
bool gb_config_read_value(const gb_config *config, const gb_key *key, const gb_node *node,
                          void *object, gb_error *err);

#endif
