#include "worker/calls/summary.h"

#include "base/text.h"

#include <string.h>

#define CALLS_EXAMINED "1000"
#define NEEDS_NO_QUOTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"

static void append_word(gb_buffer *text, const char *word)
{
    bool plain = *word && !word[strspn(word, NEEDS_NO_QUOTES)];
    gb_buffer_printf(text, "%s%s", text->length ? " " : "", plain ? "" : "'");
    for (; *word; word++)
        if (*word == '\'')
            gb_buffer_append_text(text, "'\\''");
        else
            gb_buffer_append(text, word, 1);
    gb_buffer_append_text(text, plain ? "" : "'");
}

json_t *gb_call_summary(const json_t *arguments, size_t most)
{
    static const char *const subjects[] = {
        "source", "code",   "method",     "url",         "path",        "to",   "filename",
        "name",   "signal", "process_id", "artifact_id", "snapshot_id", "input"};
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, "");
    const json_t *argv = json_object_get(arguments, "command");
    for (size_t i = 0; i < json_array_size(argv) && text.length <= most; i++) {
        const char *word = gb_json_string(json_array_get(argv, i));
        append_word(&text, word ? word : "");
    }
    for (size_t i = 0; !argv && i < GB_COUNT(subjects); i++) {
        const char *value = gb_json_string(json_object_get(arguments, subjects[i]));
        if (value)
            gb_buffer_printf(&text, "%s%s", text.length ? " " : "", value);
    }
    int port = (int)json_integer_value(json_object_get(arguments, "port"));
    if (port)
        gb_buffer_printf(&text, "port %d", port);
    if (text.length > most) {
        gb_buffer_truncate(&text, gb_utf8_floor(text.data, text.length, most));
        gb_buffer_append_text(&text, "…");
    }
    return gb_json_text(text.length ? text.data : "", text.length);
}

/* Commands take turns, so of those that have not ended, the oldest is running. */
bool gb_latest_command_find(gb_db *db, const gb_run *run, gb_latest_command *command, gb_error *err)
{
    *command = (gb_latest_command){0};
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT call_id, tool, arguments, CASE WHEN outcome IS NULL THEN 1 END "
                   "FROM audit WHERE call_id = (SELECT COALESCE("
                   "MIN(CASE WHEN outcome IS NULL THEN call_id END), "
                   "MAX(CASE WHEN outcome = 'ok' THEN call_id END)) FROM ("
                   "SELECT call_id, tool, outcome, lease_epoch FROM audit WHERE run_id = $1 "
                   "ORDER BY call_id DESC LIMIT " CALLS_EXAMINED ") AS latest WHERE "
                   "lease_epoch = $2 AND (tool LIKE 'sandbox.run%' OR tool = 'process.start'))",
                   GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch)), &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return true;
    json_auto_t *arguments = json_loads(gb_rows_text(rows, 0, 2), 0, NULL);
    GB_SET_STRING(command->call_id, gb_rows_text(rows, 0, 0));
    command->tool = json_string(gb_rows_text(rows, 0, 1));
    command->summary = gb_call_summary(arguments, GB_SUMMARY_BYTES);
    command->running = gb_rows_number(rows, 0, 3);
    return true;
}

bool gb_latest_command_note_interrupt(gb_db *db, const gb_run *run, const char *token_id,
                                      gb_error *err)
{
    gb_latest_command command;
    if (!*token_id)
        return true;
    if (!gb_latest_command_find(db, run, &command, err))
        return false;
    json_decref(command.tool);
    json_decref(command.summary);
    return !command.running ||
           gb_db_run(db, "UPDATE audit SET interrupted_by = $2 WHERE call_id = $1",
                     GB_VALUES(GB_SQL_TEXT(command.call_id), GB_SQL_TEXT(token_id)), NULL, err);
}
