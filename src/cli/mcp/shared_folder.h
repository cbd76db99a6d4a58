/* Reading the folder of --in, through a broker. A model chooses the paths, so the folder is opened
 * as a workspace is: no path and no link leads out of it. */
#ifndef GB_CLI_MCP_SHARED_FOLDER_H
#define GB_CLI_MCP_SHARED_FOLDER_H

#include "base/json.h"

#include <glovebox/workspace.h>

#define GB_FOLDER_ENTRIES_MAX 10000

typedef struct gb_shared_folder gb_shared_folder;

/* Call it before the client gives up root. */
bool gb_shared_folder_open(const char *directory, gb_shared_folder **folder, gb_error *err);

/* The folder's absolute path. */
const char *gb_shared_folder_path(const gb_shared_folder *folder);

/* Makes a path that starts with / or ~ relative to the folder, by its text alone, and fails unless
 * it starts with the folder's own. Any other path is copied. For free(). */
bool gb_shared_folder_relative(const gb_shared_folder *folder, const char *path, char **relative,
                               gb_error *err);

/* A client's settings pass through no shell, so a leading ~ is still there. For free(). */
char *gb_expand_home(const char *path);

/* Gives the path without links, relative to the folder. */
bool gb_shared_folder_resolve(gb_shared_folder *folder, const char *path,
                              char resolved[GB_PATH_SIZE], bool *is_directory, gb_error *err);

/* Gives {"truncated", "entries": [{"path", "kind", "byte_count"}]}, with the paths escaped. */
bool gb_shared_folder_list(gb_shared_folder *folder, const char *path, bool recursive,
                           json_t **listing, gb_error *err);

/* Opens a regular file for reading. */
bool gb_shared_folder_read(gb_shared_folder *folder, const char *path, int *file, gb_error *err);

void gb_shared_folder_free(gb_shared_folder *folder);
GB_DEFINE_AUTO(gb_shared_folder)

#endif
