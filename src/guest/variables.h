/* A process's environment, which is built from nothing. */
#ifndef GB_GUEST_VARIABLES_H
#define GB_GUEST_VARIABLES_H

#include "guest/accounts.h"
#include "images/manifest.h"

/* `environment` holds the keeper's variables. This adds the sandbox's own and the image's. With a
 * `proxy_port` other than 0, it also names the proxy in place of any other. The first call
 * writes the files of startup_files.h, so it is for the guest's own process, as root. */
void gb_variables_complete(const gb_manifest *manifest, const gb_account *account, int proxy_port,
                           gb_strings *environment);

/* Where a bare program name is looked for. Without root, no command can write to these directories.
 */
const char *gb_variables_search_path(const gb_manifest *manifest);

/* Whether NAME=value names the proxy as a command sees it. A caller that hands a command's
 * variables on to a process means that process's own proxy, which has another port. */
bool gb_variables_names_usual_proxy(const char *entry);

/* Adds NAME=value, in place of any variable of that name. */
void gb_variables_set(gb_strings *environment, const char *entry);

/* Writes the startup files that the variables name, unless that has been done. */
bool gb_variables_write_files(const gb_manifest *manifest);

#endif
