/* Matching a document's nodes to a table of keys, within the config module. */
#ifndef GB_CONFIG_MATCH_H
#define GB_CONFIG_MATCH_H

#include "config/key.h"

typedef struct gb_matches {
    const gb_config *config;
    const gb_key *keys;
    size_t count;
    const gb_node **nodes; /* for each key, the node that gives its value, or NULL */
    void *object;          /* holds the fields of keys that gather; NULL if none does */
} gb_matches;

/* Records `node` as the key `name`, or its children as the keys of the section `name`. The whole
 * document is the section "". A node with line 0 takes the place of an earlier one. */
bool gb_config_match(const gb_matches *matches, const char *name, const gb_node *node,
                     gb_error *err);

/* Fills every key's field, from its node or its default. */
bool gb_config_read_matches(const gb_matches *matches, void *object, gb_error *err);

#endif
