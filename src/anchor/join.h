/* Running a runtime's own tool beside a runtime that is already there, and never as root:
 *
 *   glovebox-anchor --join ID STATE MOUNT_POINT ARGV...
 *
 * It has the descriptors of wire/anchor.h. It enters the namespaces, attaches the mount where only
 * the tool sees it, and gives the runtime's directory STATE to ID. The tool runs in the cgroups as
 * ID, and its exit status is this program's. */
#ifndef GB_ANCHOR_JOIN_H
#define GB_ANCHOR_JOIN_H

#include <stdbool.h>

/* From the anchor itself, while it is root: sends its namespaces to the executor. Sets errno. */
bool gb_send_namespaces(int lifeline);

int gb_join(char **arguments);

#endif
