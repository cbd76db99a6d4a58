/* What the executor and glovebox-anchor agree on for joining an anchor's namespaces. */
#ifndef GB_WIRE_ANCHOR_H
#define GB_WIRE_ANCHOR_H

#define GB_JOIN_OPTION "--join"
#define GB_ANCHOR_NAMESPACES 3

enum {
    GB_JOIN_NAMESPACES_FD = 3,
    GB_JOIN_MOUNT_FD = GB_JOIN_NAMESPACES_FD + GB_ANCHOR_NAMESPACES,
    GB_JOIN_CGROUPS_FD, /* the first of one for each hierarchy */
};

#endif
