/* Which of this host's `glovebox mcp` processes use the run of a session, so that only the last to
 * leave suspends it. A wrong answer costs a resume or a lapse, and never a file. */
#ifndef GB_CLI_MCP_SHARING_H
#define GB_CLI_MCP_SHARING_H

#include <stdbool.h>

/* The process counts as a user of the run for as long as the descriptor is open. */
int gb_sharing_join(const char *run_id);

/* Stops counting, and tells whether any other process still does. */
bool gb_sharing_leave(int membership, const char *run_id);

#endif
