/* The keeper's side of the workspace port. A client that stalls holds only its own thread. */
#ifndef GB_KEEPER_FILES_H
#define GB_KEEPER_FILES_H

#include "keeper/supervisor.h"

/* Serves one file operation, and closes the connection. Any thread may call it, and of the
 * supervisor it touches only the counts of uploads. */
void gb_serve_files(gb_workspace *volume, gb_supervisor *supervisor, int connection);

#endif
