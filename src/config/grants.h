/* The two classes of grant, by the names that callers, operators and approvers know them. */
#ifndef GB_CONFIG_GRANTS_H
#define GB_CONFIG_GRANTS_H

#include "config/sections/egress.h"

#include <jansson.h>

#define GB_GRANT_CLASSES 2

typedef struct gb_grant_class {
    gb_grant bit;
    const char *argument; /* of sandbox.run_command */
    const char *list;     /* the key of what it opens */
} gb_grant_class;

extern const gb_grant_class gb_grant_classes[GB_GRANT_CLASSES];
extern const char *const gb_grant_class_names[]; /* the keys under `policy`; ends in NULL */

/* `which` indexes the two arrays. */
gb_permission gb_permission_of(const gb_egress_config *config, size_t which);

/* The gb_grant bits whose `argument` is true in a JSON object. */
unsigned gb_grants_asked(const json_t *object);

/* What would become of a connection, class by class: {"host", "port", "reachable", "classes"}.
 * It looks up a name that is listed, and connects to nothing. */
json_t *gb_grants_explain(const gb_egress_config *config, const char *host, uint16_t port);

#endif
