#include "base/error.h"
#include "base/text.h"
#include "worker/calls/files.h"
#include "worker/calls/sandbox.h"
#include "worker/common/media.h"

#include <inttypes.h>
#include <string.h>

#define SAMPLE_BYTES 8192 /* from the start of a file, to tell whether it is text */

static const char *const provenances[] = {"unknown", "tool_written", "sandbox_written", NULL};

static const gb_field argument_fields[] = {
    GB_FILE_PATH_FIELD,
    {"start_line", GB_INTEGER, .about = "Counted from 1.", .optional = true, .minimum = 1},
    {"end_line", GB_INTEGER, .optional = true, .minimum = 1},
    {0},
};

static const gb_field result_fields[] = {
    GB_FILE_SUMMARY_FIELDS,
    {"content", .type = GB_STRING},
    {"truncated", GB_BOOLEAN, .about = "The lines asked for did not all fit."},
    {"line_count", GB_INTEGER, .about = "Of the whole file."},
    {"provenance", GB_STRING, .choices = provenances},
    {"binary", GB_BOOLEAN, .about = "There if the file is not text.", .optional = true},
    {"note", GB_STRING, .about = "There if content is not what the file holds.", .optional = true},
    GB_TRUST_FIELD,
    {0},
};

typedef struct selection {
    uint64_t first, last;
    size_t capacity;
    uint64_t line; /* that the last byte was on */
    bool mid_line;
    gb_buffer text;
    gb_buffer start; /* of the file, or all of a picture that the caller can be shown */
} selection;

static void release(selection *lines)
{
    gb_buffer_release(&lines->text);
    gb_buffer_release(&lines->start);
}

static void keep_start(const gb_run_call *call, gb_buffer *start, const char *data, size_t size)
{
    bool shown = call->caller.pictures && gb_picture_type(start->data, start->length);
    if (start->length < (shown ? GB_PICTURE_BYTES_MAX + 1 : SAMPLE_BYTES))
        gb_buffer_append(start, data, size);
}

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
        keep_start(call, &lines->start, chunk, got);
    }
    return true;
}

static const char *explain_binary(const gb_run_call *call, const gb_buffer *start)
{
    if (gb_starts_with(start->data, "\xff\xfe") || gb_starts_with(start->data, "\xfe\xff"))
        return "The file is UTF-16, not UTF-8: convert it, as with iconv -f UTF-16.";
    if (!call->caller.pictures || !gb_picture_type(start->data, start->length))
        return "The file is binary, not text: open it with a program that knows its format.";
    return gb_pictures_add(call->caller.pictures, start)
               ? "The file is a picture, which comes as an image."
               : "The file is a picture of over 3 MiB: make a smaller copy to see it.";
}

static void note_if_not_text(const gb_run_call *call, const selection *lines, size_t shown,
                             json_t *result)
{
    const gb_buffer *start = &lines->start;
    size_t sample = start->length > SAMPLE_BYTES
                        ? gb_utf8_floor(start->data, start->length, SAMPLE_BYTES)
                        : start->length;
    if (gb_is_binary(start->data, sample))
        json_object_update_new(
            result, json_pack("{s:b, s:s}", "binary", true, "note", explain_binary(call, start)));
    else if (!gb_is_utf8(lines->text.data, shown))
        json_object_set_new(result, "note",
                            json_string("The file is not UTF-8, and U+FFFD stands for each byte "
                                        "that could not be read. It may be Latin-1 or "
                                        "Windows-1252: name its encoding when you open it."));
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    size_t budget = call->worker->config->worker.output_bytes;
    GB_CLEANUP(release)
    selection lines = {gb_member_number(arguments, "start_line", 1),
                       gb_member_number(arguments, "end_line", UINT64_MAX),
                       .capacity = budget + 4}; /* enough to see where a character ends */
    if (lines.last < lines.first)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "end_line must not come before start_line");
    GB_AUTO_FREE char *path = gb_tool_path(arguments, "path");
    GB_AUTO(gb_workspace) *workspace = NULL;
    GB_AUTO(gb_file_reader) *reader = NULL;
    if (!gb_run_call_workspace(call, &workspace, err) || !gb_run_call_take_read_slot(call, err) ||
        !gb_file_reader_open(workspace, path, &reader, err) || !read_all(call, reader, &lines, err))
        return false;
    size_t length = lines.text.length;
    const char *text = length ? lines.text.data : "";
    const gb_file_info *info = gb_file_reader_info(reader);
    size_t shown = length > budget ? gb_utf8_floor(text, length, budget) : length;
    *result = gb_file_summary(path, info);
    json_object_update_new(*result, json_pack("{s:o, s:b, s:I, s:s}", "content",
                                              gb_json_text(text, shown), "truncated",
                                              shown < length, "line_count", (json_int_t)lines.line,
                                              "provenance", gb_provenance_name(info->provenance)));
    note_if_not_text(call, &lines, shown, *result);
    gb_label_trust(*result, info->provenance);
    return true;
}

const gb_tool gb_tool_read_text = {
    .name = "workspace.read_text",
    .description =
        "Reads a text file in the workspace, or a range of its lines. If it is truncated, read "
        "on with start_line.",
    .scope = GB_SCOPE_WORKSPACE_READ,
    .side_effect = "WORKSPACE_READ",
    .risk = "LOW",
    .idempotency = "READ_ONLY",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
