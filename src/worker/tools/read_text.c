#include "base/error.h"
#include "base/text.h"
#include "worker/calls/files.h"
#include "worker/calls/sandbox.h"

#include <inttypes.h>
#include <string.h>

static const char *const provenances[] = {"unknown", "tool_written", "sandbox_written", NULL};

static const gb_field argument_fields[] = {
    GB_FILE_PATH_FIELD,
    {"start_line", GB_INTEGER, .about = "The first line to return, counted from 1.",
     .optional = true, .minimum = 1},
    {"end_line", GB_INTEGER, .about = "The last line to return.", .optional = true, .minimum = 1},
    {0},
};

static const gb_field result_fields[] = {
    GB_FILE_SUMMARY_FIELDS,
    {"content", .type = GB_STRING},
    {"truncated", GB_BOOLEAN, .about = "The lines asked for did not all fit."},
    {"line_count", GB_INTEGER, .about = "Of the whole file."},
    {"provenance", GB_STRING, .choices = provenances},
    GB_TRUST_FIELD,
    {0},
};

typedef struct selection {
    uint64_t first, last;
    size_t capacity;
    uint64_t line; /* that the last byte was on */
    bool mid_line;
    gb_buffer text;
} selection;

static void select_lines(selection *lines, const char *data, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        const char *newline = memchr(data + at, '\n', size - at);
        length = newline ? (size_t)(newline - data) + 1 - at : size - at;
        lines->line += !lines->mid_line;
        lines->mid_line = !newline;
        if (lines->line >= lines->first && lines->line <= lines->last)
            gb_buffer_append(&lines->text, data + at,
                             GB_MIN(length, lines->capacity - lines->text.length));
    }
}

/* Reads to the end whatever the range, since the checksum and the provenance cover every byte. */
static bool read_all(gb_run_call *call, gb_file_reader *reader, selection *lines, gb_error *err)
{
    uint64_t size = gb_file_reader_info(reader)->size_bytes;
    if (size > call->run.limits.workspace_bytes)
        return GB_FAIL(err, GB_TOO_LARGE,
                       "the file is sparse, and its %" PRIu64 " bytes are more than the workspace "
                       "holds: read a part of it with a command",
                       size);
    char chunk[64 * 1024];
    for (size_t got = 1; got;) {
        if (!gb_run_call_check(call, err) ||
            !gb_file_reader_read(reader, chunk, sizeof chunk, &got, err))
            return false;
        select_lines(lines, chunk, got);
    }
    return true;
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    size_t budget = call->worker->config->worker.output_bytes;
    selection lines = {gb_member_number(arguments, "start_line", 1),
                       gb_member_number(arguments, "end_line", UINT64_MAX),
                       .capacity = budget + 4}; /* enough to see where a character ends */
    if (lines.last < lines.first)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "end_line must not come before start_line");
    GB_AUTO_FREE char *path = gb_tool_path(arguments, "path");
    GB_AUTO(gb_workspace) *workspace = NULL;
    GB_AUTO(gb_file_reader) *reader = NULL;
    bool done =
        gb_run_call_workspace(call, &workspace, err) && gb_run_call_take_read_slot(call, err) &&
        gb_file_reader_open(workspace, path, &reader, err) && read_all(call, reader, &lines, err);
    size_t length = lines.text.length;
    GB_AUTO_FREE char *text = gb_buffer_take(&lines.text);
    if (!done)
        return false;
    const gb_file_info *info = gb_file_reader_info(reader);
    size_t shown = length > budget ? gb_utf8_floor(text, length, budget) : length;
    *result = gb_file_summary(path, info);
    json_object_update_new(*result, json_pack("{s:o, s:b, s:I, s:s}", "content",
                                              gb_json_text(text, shown), "truncated",
                                              shown < length, "line_count", (json_int_t)lines.line,
                                              "provenance", gb_provenance_name(info->provenance)));
    gb_label_trust(*result, info->provenance);
    return true;
}

const gb_tool gb_tool_read_text = {
    .name = "workspace.read_text",
    .description = "Reads a text file in the workspace, or a range of its lines. If the result is "
                   "truncated, ask for the rest with start_line.",
    .scope = GB_SCOPE_WORKSPACE_READ,
    .side_effect = "WORKSPACE_READ",
    .risk = "LOW",
    .idempotency = "READ_ONLY",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
