/* Unpacking an uploaded tree on the host, where a system call costs a tenth of what it does in the
 * sandbox. The worker sees no difference from the guest's file service. */
#ifndef GB_KEEPER_TREES_H
#define GB_KEEPER_TREES_H

#include "keeper/keeper.h"

/* Gives a socket to a thread that serves the request's UNPACK, or -1 if the guest has to. That is
 * so in a sandbox with root or with processes, outside the workspace, behind a link, and while
 * another tree is being unpacked here. */
int gb_trees_take(gb_keeper *keeper, json_t *request);

#endif
