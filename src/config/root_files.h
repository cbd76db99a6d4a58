/* The files that the worker reads again at SIGHUP, though only root may open them: secrets,
 * authorities and the API's certificate. It reads them itself before it gives up root. Before each
 * later SIGHUP, root sends it new copies through a socket in its directory. */
#ifndef GB_CONFIG_ROOT_FILES_H
#define GB_CONFIG_ROOT_FILES_H

#include "config/config.h"

/* For root. It does nothing if no worker is listening. A file that cannot be read is left out, for
 * the worker to report. */
bool gb_root_files_send(const gb_config *config, gb_error *err);

/* The rest is for the worker, whose one set of copies these keep. The first needs root. */
void gb_root_files_remember(const gb_config *config);
bool gb_root_files_listen(int directory, int *listener, gb_error *err);

/* Takes the newest copies that have come, if any have. */
void gb_root_files_receive(int listener);

/* Appends the copy of a file, and logs a warning if that is not new. False if there is none. */
bool gb_root_files_find(const char *path, size_t limit, gb_buffer *text);

#endif
