/* The keeper's last stage of giving up privileges. The executor has already put it in namespaces.
 */
#ifndef GB_KEEPER_CONFINE_H
#define GB_KEEPER_CONFINE_H

#include <glovebox/error.h>

bool gb_keeper_confine(bool root, gb_error *err);

#endif
