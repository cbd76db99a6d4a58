/* The tools of --in, which list the user's folder and copy from it. */
#ifndef GB_CLI_MCP_IN_FOLDER_H
#define GB_CLI_MCP_IN_FOLDER_H

#include "cli/client.h"
#include "cli/mcp/shared_folder.h"

typedef struct gb_folder_tool gb_folder_tool;

/* NULL if the name is not one of theirs. */
const gb_folder_tool *gb_folder_tool_find(const char *name);

/* Appends the tools to the array from tools/list. */
void gb_folder_tools_list(const gb_shared_folder *folder, json_t *list);

/* Gives the members of the result. `arguments` is an object, and `run_id` has passed gb_is_id. */
bool gb_folder_tool_call(const gb_folder_tool *tool, gb_shared_folder *folder, gb_client *client,
                         const char *run_id, json_t *arguments, json_t **value, gb_error *err);

#endif
