#include "worker/calls/files.h"
#include "worker/calls/sandbox.h"

#include <string.h>

#define ENTRIES_MAX 1000

static const char *const kinds[] = {"file", "directory", "symlink", "other", NULL};

static const gb_field argument_fields[] = {
    {"path", GB_STRING, .about = "Relative to /workspace, the default.", .optional = true,
     .audited = true, .check = gb_tool_check_path},
    {"recursive", GB_BOOLEAN, .optional = true},
    {0},
};

static const gb_field entry_fields[] = {
    {"path", GB_STRING, .about = "Relative to /workspace."},
    {"kind", GB_STRING, .choices = kinds},
    {"byte_count", GB_INTEGER, .about = "0 unless it is a file."},
    {0},
};

static const gb_field result_fields[] = {
    {"entries", GB_ARRAY, .about = "In byte order of path.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = entry_fields}},
    {"truncated", .type = GB_BOOLEAN},
    GB_TRUST_FIELD,
    {0},
};

static bool holds_an_entry(const gb_listing *listing, size_t index)
{
    const char *directory = listing->entries[index].path;
    size_t length = strlen(directory);
    for (size_t i = index + 1; i < listing->count; i++)
        if (strncmp(listing->entries[i].path, directory, length) == 0 &&
            listing->entries[i].path[length] == '/')
            return true;
    return false;
}

/* A name is content too. A directory's is vouched for only by a tool-written file listed in it.
 * Provenance costs a hash, so a file too large for any tool to have written is not asked about. */
static bool is_all_tool_written(const gb_run_call *call, gb_workspace *workspace,
                                const gb_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        const gb_entry *entry = &listing->entries[i];
        if (entry->kind == GB_ENTRY_DIRECTORY && holds_an_entry(listing, i))
            continue;
        gb_provenance provenance;
        gb_error err;
        if (entry->kind != GB_ENTRY_FILE ||
            entry->size_bytes > call->worker->config->worker.max_body_bytes ||
            !gb_workspace_provenance(workspace, entry->path, &provenance, &err) ||
            provenance != GB_PROVENANCE_TOOL_WRITTEN)
            return false;
    }
    return true;
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_tool_path(arguments, "path");
    GB_AUTO(gb_workspace) *workspace = NULL;
    GB_AUTO(gb_listing) *listing = NULL;
    if (!gb_run_call_workspace(call, &workspace, err) ||
        !gb_workspace_list(workspace, path, gb_member_flag(arguments, "recursive"), ENTRIES_MAX,
                           &listing, err))
        return false;
    json_t *entries = json_array();
    for (size_t i = 0; i < listing->count; i++) {
        const gb_entry *entry = &listing->entries[i];
        json_array_append_new(entries,
                              json_pack("{s:o, s:s, s:I}", "path", gb_json_name(entry->path),
                                        "kind", gb_entry_kind_name(entry->kind), "byte_count",
                                        (json_int_t)entry->size_bytes));
    }
    *result = json_pack("{s:o, s:b}", "entries", entries, "truncated", listing->truncated);
    if (is_all_tool_written(call, workspace, listing))
        gb_label_trust(*result, GB_PROVENANCE_TOOL_WRITTEN);
    return true;
}

const gb_tool gb_tool_list_files = {
    .name = "workspace.list_files",
    .description = "Lists a directory of the workspace, up to 1000 entries.",
    .scope = GB_SCOPE_WORKSPACE_READ,
    .side_effect = "WORKSPACE_READ",
    .risk = "LOW",
    .idempotency = "READ_ONLY",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
