/* Every id starts with its time, so the tables merge by their ids, and an id is the cursor. */
#include "worker/operations/timeline.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "config/grants.h"
#include "worker/calls/summary.h"
#include "worker/common/page.h"
#include "worker/runs/history.h"

#include <inttypes.h>
#include <string.h>

#define PAGE_EVENTS 100
#define TEXT_BYTES 4096
#define DESTINATIONS_SHOWN 20
#define FIRST_DASH 8 /* of a UUID. A decision's id has none there. */
#define AFTER_EVERY_ID "g"

const gb_field gb_timeline_query_fields[] = {
    {"limit", GB_INTEGER, .about = "Above 100, it counts as 100.", .optional = true, .minimum = 1,
     .maximum = 1000},
    {"cursor", GB_STRING, .about = "The next_cursor of the page before.", .optional = true},
    {0},
};

static const gb_field event_fields[] = {
    {"at", .type = GB_STRING},
    {"kind", GB_STRING, .about = "run, call, egress, approval, artifact or snapshot."},
    {"id", GB_STRING, .about = "Of the run, the call and so on."},
    {"title", GB_STRING,
     .about = "A tool's name, or what happened. This and the rest are for a "
              "person to read, and their wording may change."},
    {"text", GB_STRING, .about = "The command, source, host or name. It may be empty."},
    {"outcome", .type = GB_STRING},
    {"failed", GB_BOOLEAN, .about = "It was killed, refused or denied, or it failed."},
    {"details", GB_ARRAY, .element = &(const gb_field){.type = GB_STRING}},
    {0},
};

const gb_field gb_timeline_fields[] = {
    {"run", GB_OBJECT, .members = gb_run_fields},
    {"events", GB_ARRAY,
     .about = "Newest first. The run's own start and end come on top of the limit.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = event_fields}},
    GB_PAGE_CURSOR_FIELD,
    {0},
};

typedef struct timeline {
    gb_db *db;
    const gb_principal *principal;
    gb_run run;
    const char *cursor; /* or NULL */
    size_t limit;
    json_t *events, *next_cursor;
} timeline;

/* The row at which a table stands. Each table's first two columns are its id and its time. */
typedef struct position {
    gb_rows *rows;
    size_t row;
} position;

static const char *text_at(position at, size_t column)
{
    return gb_rows_text(at.rows, at.row, column);
}

static int64_t number_at(position at, size_t column)
{
    return gb_rows_number(at.rows, at.row, column);
}

/* Takes over `text`. */
static json_t *new_event(const char *title, json_t *text, const char *outcome, bool failed)
{
    return json_pack("{s:s, s:o, s:s, s:b, s:[]}", "title", title, "text",
                     text ? text : json_string(""), "outcome", outcome, "failed", failed,
                     "details");
}

/* Takes over `line`. */
static void add_detail(json_t *event, char *line)
{
    json_array_append_new(json_object_get(event, "details"), gb_json_text(line, strlen(line)));
    free(line);
}

/* A tenant learns that an operator acted, and not what the operator's token is called. */
static void add_actor(const timeline *self, json_t *event, const char *did, const char *token_id)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error ignored; /* the id says enough */
    if (!token_id || !*token_id)
        return;
    bool known = gb_db_run(self->db, "SELECT tenant_id, name FROM tokens WHERE token_id = $1",
                           GB_VALUES(GB_SQL_TEXT(token_id)), &rows, &ignored) &&
                 gb_rows_count(rows);
    const char *viewer = gb_principal_sees(self->principal);
    const char *name = known ? gb_rows_text(rows, 0, 1) : NULL;
    if (known && viewer && strcmp(viewer, gb_rows_text(rows, 0, 0)) != 0)
        name = "an operator";
    add_detail(event, name ? gb_format("%s by %s (token %s)", did, name, token_id)
                           : gb_format("%s by token %s", did, token_id));
}

static void add_effects(json_t *event, const char *stored)
{
    json_auto_t *effects = stored ? json_loads(stored, 0, NULL) : NULL;
    const json_t *files = json_object_get(effects, "files_changed");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *change = gb_member_text(file, "change"), *path = gb_member_text(file, "path");
        GB_AUTO_FREE char *size = gb_round_bytes((int64_t)gb_member_number(file, "size_bytes", 0));
        add_detail(event, strcmp(change, "DELETED") == 0 ? gb_format("deleted %s", path)
                          : strcmp(change, "CREATED") == 0
                              ? gb_format("created %s (%s)", path, size)
                              : gb_format("modified %s (%s)", path, size));
    }
    if (gb_member_flag(effects, "files_changed_truncated"))
        add_detail(event, gb_copy_string("changed more files than the record keeps"));
    const json_t *kinds = json_object_get(effects, "sandbox_events");
    for (size_t i = 0; i < json_array_size(kinds); i++)
        add_detail(event,
                   gb_format("sandbox event: %s", json_string_value(json_array_get(kinds, i))));
}

#define CALL_COLUMNS                                                                               \
    "started_at, tool, arguments, outcome, killed_by, exit_code, duration_ms, cpu_ms, "            \
    "memory_peak_bytes, effects, interrupted_by, lease_epoch"

static json_t *describe_call(const timeline *self, position at)
{
    json_auto_t *arguments = json_loads(text_at(at, 3), 0, NULL);
    const char *code = text_at(at, 4), *killed_by = text_at(at, 5), *exit_code = text_at(at, 6);
    bool ok = code && strcmp(code, "ok") == 0;
    bool leased =
        self->run.state == GB_RUN_ACTIVE && (uint64_t)number_at(at, 12) == self->run.lease_epoch;
    GB_AUTO_FREE char *outcome = killed_by         ? gb_format("killed: %s", killed_by)
                                 : ok && exit_code ? gb_format("exit %s", exit_code)
                                 : code            ? gb_copy_string(code)
                                                   : gb_copy_string(leased ? "running" : "unknown");
    json_t *event = new_event(text_at(at, 2), gb_call_summary(arguments, TEXT_BYTES), outcome,
                              killed_by || (code && !ok) || number_at(at, 6));
    GB_AUTO_FREE char *took = gb_round_duration(number_at(at, 7));
    GB_AUTO_FREE char *cpu = gb_round_duration(number_at(at, 8));
    GB_AUTO_FREE char *memory = gb_round_bytes(number_at(at, 9));
    if (text_at(at, 8))
        add_detail(event, gb_format("took %s, %s of CPU and %s of memory", took, cpu, memory));
    const char *sha256 = gb_member_text(arguments, "source_sha256");
    if (sha256)
        add_detail(event, gb_format("source SHA-256 %s", sha256));
    add_actor(self, event, "interrupted", text_at(at, 11));
    add_effects(event, text_at(at, 10));
    return event;
}

#define EGRESS_COLUMNS                                                                             \
    "decided_at, host, port, outcome, reason, bytes_sent, bytes_received, method, path, status, "  \
    "credential"

static json_t *describe_decision(const timeline *self, position at)
{
    (void)self;
    bool refused = strcmp(text_at(at, 4), "refused") == 0;
    GB_AUTO_FREE char *outcome =
        refused ? gb_format("refused: %s", text_at(at, 5)) : gb_copy_string("allowed");
    json_t *event = new_event("connection", json_sprintf("%s:%s", text_at(at, 2), text_at(at, 3)),
                              outcome, refused);
    GB_AUTO_FREE char *sent = gb_round_bytes(number_at(at, 6));
    GB_AUTO_FREE char *received = gb_round_bytes(number_at(at, 7));
    if (text_at(at, 8))
        add_detail(event,
                   gb_format("%s %s %s", text_at(at, 8), text_at(at, 9) ? text_at(at, 9) : "",
                             text_at(at, 10) ? text_at(at, 10) : ""));
    if (text_at(at, 11))
        add_detail(event, gb_format("with the credential %s", text_at(at, 11)));
    if (text_at(at, 6))
        add_detail(event, gb_format("sent %s, received %s", sent, received));
    return event;
}

#define APPROVAL_COLUMNS "created_at, state, expires_at, destinations, decided_at, decided_by"

static json_t *describe_approval(const timeline *self, position at)
{
    json_auto_t *destinations = json_loads(text_at(at, 4), 0, NULL);
    size_t count = json_array_size(destinations);
    GB_AUTO_BUFFER text = {0};
    for (size_t i = 0; i < GB_MIN(count, DESTINATIONS_SHOWN); i++) {
        const json_t *one = json_array_get(destinations, i);
        gb_buffer_printf(&text, "%s%s:%" PRIu64, i ? " " : "", gb_member_text(one, "host"),
                         gb_member_number(one, "port", 0));
    }
    if (count > DESTINATIONS_SHOWN)
        gb_buffer_printf(&text, " and %zu more", count - DESTINATIONS_SHOWN);
    const char *state = text_at(at, 2);
    bool denied = strcmp(state, "denied") == 0;
    if (!denied && strcmp(state, "used") != 0 && number_at(at, 3) <= gb_wall_ms())
        state = "expired";
    json_t *event = new_event("approval", json_string(text.data), state, denied);
    char time[GB_TIMESTAMP_SIZE];
    add_actor(self, event, denied ? "denied" : "approved", text_at(at, 6));
    if (text_at(at, 5))
        add_detail(event, gb_format("decided at %s", gb_timestamp(number_at(at, 5), time)));
    return event;
}

/* These two have the same columns. */
static json_t *describe_stored(const char *title, position at)
{
    GB_AUTO_FREE char *size = gb_round_bytes(number_at(at, 3));
    json_t *event = new_event(title, json_string(text_at(at, 2)), "stored", false);
    add_detail(event, gb_format("%s, %s, id %s", size, text_at(at, 4), text_at(at, 0)));
    return event;
}

static json_t *describe_artifact(const timeline *self, position at)
{
    (void)self;
    return describe_stored("artifact", at);
}

static json_t *describe_snapshot(const timeline *self, position at)
{
    (void)self;
    return describe_stored("snapshot", at);
}

#define SELECT(id, columns, table, condition)                                                      \
    "SELECT " id ", " columns " FROM " table " WHERE run_id = $1 AND " id " < $2" condition        \
    " ORDER BY " id " DESC LIMIT $3"
#define STORED " AND CASE WHEN state = 'stored' THEN 1 END = 1"

static const struct {
    const char *kind, *sql;
    json_t *(*describe)(const timeline *self, position at);
    unsigned scopes; /* that it takes, beyond the route's */
    bool lacks_dash;
} tables[] = {
    {"call", SELECT("call_id", CALL_COLUMNS, "audit", ""), .describe = describe_call},
    {"egress", SELECT("decision_id", EGRESS_COLUMNS, "egress_decisions", ""), describe_decision,
     .lacks_dash = true},
    {"approval", SELECT("approval_id", APPROVAL_COLUMNS, "approvals", ""),
     .describe = describe_approval},
    {"artifact",
     SELECT("artifact_id", "created_at, filename, size_bytes, origin", "artifacts", STORED),
     describe_artifact, .scopes = GB_SCOPE_ARTIFACT_READ | GB_SCOPE_OPERATOR},
    {"snapshot",
     SELECT("snapshot_id",
            "created_at, name, size_bytes, CASE memory WHEN 0 THEN 'files' ELSE 'memory' END",
            "snapshots", STORED),
     .describe = describe_snapshot},
};

typedef struct positions {
    position of[GB_COUNT(tables)];
} positions;

static void release_positions(positions *all)
{
    for (size_t i = 0; i < GB_COUNT(tables); i++)
        gb_rows_free(all->of[i].rows);
}

static bool fetch(const timeline *self, size_t table, gb_rows **rows, gb_error *err)
{
    const char *cursor = self->cursor ? self->cursor : AFTER_EVERY_ID;
    GB_AUTO_FREE char *before =
        self->cursor && tables[table].lacks_dash
            ? gb_format("%.*s%s", FIRST_DASH, cursor, cursor + FIRST_DASH + 1)
            : gb_copy_string(cursor);
    return !gb_principal_require(self->principal, tables[table].scopes, &(gb_error){0}) ||
           gb_db_run(self->db, tables[table].sql,
                     GB_VALUES(GB_SQL_TEXT(self->run.id), GB_SQL_TEXT(before),
                               GB_SQL_NUMBER(self->limit + 1)),
                     rows, err);
}

/* Gives the greatest id that is left, as a cursor for free(), or NULL. */
static char *find_newest(const positions *all, size_t *table)
{
    char *newest = NULL;
    for (size_t i = 0; i < GB_COUNT(tables); i++) {
        position at = all->of[i];
        if (!at.rows || at.row == gb_rows_count(at.rows))
            continue;
        const char *id = text_at(at, 0);
        GB_AUTO_FREE char *key = tables[i].lacks_dash ? gb_format("%.*s-%s", FIRST_DASH, id,
                                                                  id + strnlen(id, FIRST_DASH))
                                                      : gb_copy_string(id);
        if (!newest || strcmp(key, newest) > 0) {
            free(newest);
            newest = GB_TAKE(key);
            *table = i;
        }
    }
    return newest;
}

static void append(timeline *self, const char *kind, const char *id, int64_t at_ms, json_t *event)
{
    json_object_update_new(
        event, json_pack("{s:o, s:s, s:s}", "at", gb_json_time(at_ms), "kind", kind, "id", id));
    json_array_append_new(self->events, event);
}

static void append_end(timeline *self, const gb_run_history *history)
{
    bool cancelled = self->run.state == GB_RUN_CANCELLED;
    json_t *event = new_event("run", NULL, gb_run_state_names[self->run.state], cancelled);
    add_actor(self, event, "cancelled", cancelled ? history->cancelled_by : NULL);
    append(self, "run", self->run.id, history->state_changed_at_ms, event);
}

static void append_start(timeline *self, const gb_run_history *history)
{
    json_t *event = new_event("run", NULL, "started", false);
    add_detail(event,
               gb_format("image %s%s", self->run.image, self->run.root ? ", with root" : ""));
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        if (history->approved & gb_grant_classes[i].bit)
            add_detail(event, gb_format("%s for the whole run", gb_grant_class_names[i]));
    add_actor(self, event, "approved", history->approved_by);
    append(self, "run", self->run.id, self->run.created_at_ms, event);
}

static bool merge(gb_db *view, void *context, gb_error *err)
{
    timeline *self = context;
    self->db = view;
    GB_CLEANUP(release_positions) positions all = {0};
    gb_run_history history;
    if (!gb_run_read_history(view, &self->run, &history, err))
        return false;
    for (size_t i = 0; i < GB_COUNT(tables); i++)
        if (!fetch(self, i, &all.of[i].rows, err))
            return false;
    if (!self->cursor && self->run.state != GB_RUN_ACTIVE)
        append_end(self, &history);
    for (size_t count = 0, table = 0;; count++) {
        GB_AUTO_FREE char *key = find_newest(&all, &table);
        if (!key)
            break;
        if (count == self->limit)
            return true;
        position at = all.of[table];
        append(self, tables[table].kind, text_at(at, 0), number_at(at, 1),
               tables[table].describe(self, at));
        all.of[table].row++;
        json_string_set(self->next_cursor, key);
    }
    json_string_set(self->next_cursor, "");
    append_start(self, &history);
    return true;
}

bool gb_timeline_read(gb_db *db, const gb_principal *principal, const char *run_id,
                      const json_t *query, json_t **reply, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    json_auto_t *run = NULL, *events = json_array(), *next = json_string("");
    uint64_t limit = gb_member_number(query, "limit", PAGE_EVENTS);
    timeline self = {.principal = principal,
                     .cursor = gb_member_text(query, "cursor"),
                     .limit = GB_MIN(limit, PAGE_EVENTS),
                     .events = events,
                     .next_cursor = next};
    if (self.cursor && (strlen(self.cursor) <= FIRST_DASH || self.cursor[FIRST_DASH] != '-'))
        return GB_FAIL(err, GB_BAD_REQUEST, "cursor must be the next_cursor of an earlier page");
    if (!gb_run_find(db, gb_principal_sees(principal), run_id, &self.run, err) ||
        !gb_run_describe(db, NULL, run_id, &run, err) || !gb_db_browse(db, merge, &self, err))
        return false;
    *reply = json_pack("{s:O, s:O, s:O?}", "run", run, "events", events, "next_cursor",
                       json_string_length(next) ? next : NULL);
    return true;
}
