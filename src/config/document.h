/* Reading YAML into a tree of nodes, within the config module. */
#ifndef GB_CONFIG_DOCUMENT_H
#define GB_CONFIG_DOCUMENT_H

#include "config/key.h"

/* Text that is not `from_file`, such as an override or a default, has line 0 throughout. An empty
 * document is a null node. Release `root` after a failure too. */
bool gb_node_parse(const gb_config *config, const char *text, size_t size, bool from_file,
                   gb_node *root, gb_error *err);
void gb_node_release(gb_node *node);

#define GB_AUTO_NODE GB_CLEANUP(gb_node_release) gb_node

#endif
