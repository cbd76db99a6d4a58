/* The server that `glovebox setup` leaves running: a unit where systemd runs, and otherwise a
 * detached `glovebox serve`. Runs as root, and stops no process but one that it started. */
#ifndef GB_CLI_SETUP_SERVICE_H
#define GB_CLI_SETUP_SERVICE_H

#include <glovebox/error.h>

/* Takes the lock that lets one setup run at a time. Fails if a server that setup did not start has
 * the default socket. */
bool gb_service_claim(int *lock, gb_error *err);

/* Returns once the server is ready. `state` stands for all that it reads at its start: a server
 * that was started in the same state is left running, and so keeps its workspaces. */
bool gb_service_ensure(const char *state, bool with_ingress, gb_error *err);

/* Says on stderr how long it lasts, where its log is and how to stop it. */
void gb_service_explain(void);

#endif
