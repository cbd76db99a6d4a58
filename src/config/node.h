/* A YAML document as a tree that remembers its lines. Repeated keys, aliases and deep nesting have
 * been refused by the time anyone sees one. */
#ifndef GB_CONFIG_NODE_H
#define GB_CONFIG_NODE_H

#include <stddef.h>

typedef enum gb_node_kind {
    GB_NODE_NULL,
    GB_NODE_SCALAR,
    GB_NODE_SEQUENCE,
    GB_NODE_MAPPING,
} gb_node_kind;

typedef struct gb_node {
    gb_node_kind kind;
    size_t line; /* from 1 */
    char *key;   /* set on the children of a mapping */
    char *text;  /* set on a scalar */
    struct gb_node *children;
    size_t count;
} gb_node;

#endif
