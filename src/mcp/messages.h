/* The shapes of MCP messages that both the worker and `glovebox mcp` read or make. What is read
 * comes from a client, and is not trusted. Each `json_t *` that is not const is taken over. */
#ifndef GB_MCP_MESSAGES_H
#define GB_MCP_MESSAGES_H

#include "base/json.h"

#define GB_MCP_VERSION_KEY "io.modelcontextprotocol/protocolVersion"
/* `glovebox mcp` sends this header with the id of its run, or with "-" until it has one. */
#define GB_MCP_OWN_RUN_HEADER "Glovebox-Own-Run"
#define GB_MCP_NO_RUN_YET "-"
/* In the _meta of a list of tools: the image that their descriptions are about. */
#define GB_MCP_IMAGE_KEY "glovebox/image"
/* Our own method, whose result is the "run_id" of the URL's session, or the API's "error". */
#define GB_MCP_SESSION_METHOD "glovebox/session"
#define GB_MCP_BATCH_MAX 16
#define GB_MCP_ID_BYTES_MAX 256

typedef enum gb_rpc_code {
    GB_RPC_PARSE_ERROR = -32700,
    GB_RPC_INVALID_REQUEST = -32600,
    GB_RPC_METHOD_NOT_FOUND = -32601,
    GB_RPC_INVALID_PARAMS = -32602,
    GB_RPC_INTERNAL_ERROR = -32603,
    GB_RPC_RESOURCE_NOT_FOUND = -32002,
    GB_RPC_HEADER_MISMATCH = -32020,
    GB_RPC_UNSUPPORTED_VERSION = -32022,
} gb_rpc_code;

/* A view into one message. A notification has no id, and a client's response no method either. */
typedef struct gb_rpc_message {
    json_t *id;
    const char *method;
    json_t *params; /* an object, or NULL */
    json_t *meta;   /* its _meta, or NULL */
} gb_rpc_message;

/* Gives an object or a batch, which is an array. Failing that, `refusal` is the reply. */
bool gb_rpc_parse(const char *data, size_t size, json_t **messages, json_t **refusal);
bool gb_rpc_read(const json_t *object, gb_rpc_message *message, json_t **refusal);

/* Whether the value can be a request's id or a progress token. */
bool gb_rpc_is_id(const json_t *value);

/* The id that a notifications/cancelled names. NULL for any other message. */
const json_t *gb_mcp_cancelled_id(const gb_rpc_message *message);

/* The tool or the resource that a request is about, which its Mcp-Name header repeats, or NULL. */
const char *gb_mcp_subject(const gb_rpc_message *message);

/* Replies. `id` is NULL for an error about a message whose id could not be read. */
json_t *gb_rpc_result(const json_t *id, json_t *result);
json_t *gb_rpc_error(const json_t *id, gb_rpc_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A tool's result. It holds `value` as JSON text and, unless the tool failed, as a structure too:
 * clients would check the structure of a failure against the tool's output schema. */
json_t *gb_mcp_tool_result(json_t *value, bool failed);

/* The bytes that `value` takes in such a result. */
size_t gb_mcp_weight(const json_t *value);

/* Adds a block of text to a tool's result. */
void gb_mcp_add_text(json_t *result, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool gb_mcp_check_session_name(const char *name, gb_error *err);

/* Models write a path in the workspace as a command prints it. This leaves out "/workspace/" and
 * "./", and what is left must be checked as strictly as any path. */
const char *gb_mcp_shorten_path(const char *path);

/* The schemas of the argument that every tool takes, and of the members that any result has. */
json_t *gb_mcp_run_argument(bool has_own_run);
void gb_mcp_add_run_members(json_t *output_schema);

#endif
