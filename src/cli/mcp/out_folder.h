/* Saving each export in the folder of --out. A model chooses the names, so only a plain name is
 * kept of one, and no file that is there is ever changed. Safe with threads. */
#ifndef GB_CLI_MCP_OUT_FOLDER_H
#define GB_CLI_MCP_OUT_FOLDER_H

#include "cli/client.h"

typedef struct gb_out_folder gb_out_folder;

/* Makes the directory if it is missing. */
bool gb_out_folder_open(const char *directory, gb_out_folder **folder, gb_error *err);
void gb_out_folder_free(gb_out_folder *folder);
GB_DEFINE_AUTO(gb_out_folder)

/* Amends an entry of tools/list, if it is of a tool that exports. */
void gb_out_folder_describe(const gb_out_folder *folder, json_t *tool);

/* Saves what a call of the tool `name` has exported, and says in its `result` how that went. */
void gb_out_folder_save(gb_out_folder *folder, gb_client *client, const char *name, json_t *result);

#endif
