#include "worker/operations/usage.h"

#include "worker/calls/summary.h"
#include "worker/executors/roster.h"

#include <string.h>

#define USUAL_LIMIT 100
#define REPLY_BYTES (1024 * 1024)
#define CONNECTIONS_EXAMINED "2000"

const gb_field gb_usage_query_fields[] = {
    {"run", GB_STRING, .optional = true},
    {"tenant", GB_STRING, .optional = true},
    {"limit", GB_INTEGER, .about = "The most to list; 100 by default.", .optional = true,
     .maximum = 1000},
    {0},
};

static const gb_field entry_fields[] = {
    {"run", GB_OBJECT, .members = gb_run_fields},
    {"cpu_millicores", GB_INTEGER, .about = "Over the last second or two. One processor is 1000."},
    {"cpu_ms", GB_INTEGER, .about = "Since the sandbox was made."},
    {"memory_bytes", GB_INTEGER, .about = "With its kernel and its cached files."},
    {"disk_bytes", .type = GB_INTEGER},
    {"bytes_sent", GB_INTEGER,
     .about = "Over those of the run's last " CONNECTIONS_EXAMINED " connections that have ended."},
    {"bytes_received", .type = GB_INTEGER},
    {"open_connections", .type = GB_INTEGER},
    {"tool", GB_STRING, .nullable = true},
    {"command", GB_STRING, .about = "The start of the running command, or else of the last one.",
     .nullable = true},
    {"running", GB_BOOLEAN, .about = "That command's call has not ended."},
    {0},
};

const gb_field gb_usage_fields[] = {
    {"measured", GB_BOOLEAN, .about = "False if no executor answers. All else is then empty."},
    {"sandboxes", GB_INTEGER,
     .about = "This and the next two count those that are not listed too."},
    {"cpu_millicores", .type = GB_INTEGER},
    {"memory_bytes", .type = GB_INTEGER},
    {"usage", GB_ARRAY, .about = "The busiest first.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = entry_fields}},
    {0},
};

typedef struct sample {
    const json_t *sandbox;
    uint64_t cpu_millicores, memory_bytes;
} sample;

typedef struct survey {
    const char *tenant_id;
    const sample *samples;
    size_t count;
    json_t *entries;
} survey;

static int busiest_first(const void *first, const void *second)
{
    const sample *a = first, *b = second;
    if (a->cpu_millicores != b->cpu_millicores)
        return a->cpu_millicores > b->cpu_millicores ? -1 : 1;
    return (a->memory_bytes < b->memory_bytes) - (a->memory_bytes > b->memory_bytes);
}

static bool has(const json_t *sandbox, const char *name, const char *wanted)
{
    const char *value = gb_json_string(json_object_get(sandbox, name));
    return value && (!wanted || strcmp(value, wanted) == 0);
}

static bool describe(gb_db *db, const char *tenant_id, const json_t *sandbox, json_t **entry,
                     gb_error *err)
{
    const char *run_id = gb_member_text(sandbox, "run_id");
    json_auto_t *described = NULL;
    if (!gb_run_describe(db, tenant_id, run_id, &described, err))
        return err->status == GB_NOT_FOUND;
    gb_run run = {.lease_epoch = gb_member_number(described, "lease_epoch", 0)};
    GB_SET_STRING(run.id, run_id);
    GB_AUTO(gb_rows) *traffic = NULL;
    gb_latest_command command;
    if (!gb_db_run(db,
                   "SELECT SUM(bytes_sent), SUM(bytes_received), COUNT(open_connection) FROM ("
                   "SELECT bytes_sent, bytes_received, open_connection FROM egress_decisions WHERE "
                   "run_id = $1 ORDER BY decision_id DESC LIMIT " CONNECTIONS_EXAMINED
                   ") AS latest",
                   GB_VALUES(GB_SQL_TEXT(run_id)), &traffic, err) ||
        !gb_latest_command_find(db, &run, &command, err))
        return false;
    // clang-format off
    *entry = json_pack("{s:O, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:o?, s:o?, s:b}",
        "run", described,
        "cpu_millicores", (json_int_t)gb_member_number(sandbox, "cpu_millicores", 0),
        "cpu_ms", (json_int_t)gb_member_number(sandbox, "cpu_ms", 0),
        "memory_bytes", (json_int_t)gb_member_number(sandbox, "memory_bytes", 0),
        "disk_bytes", (json_int_t)gb_member_number(sandbox, "disk_bytes", 0),
        "bytes_sent", (json_int_t)gb_rows_number(traffic, 0, 0),
        "bytes_received", (json_int_t)gb_rows_number(traffic, 0, 1),
        "open_connections", (json_int_t)gb_rows_number(traffic, 0, 2),
        "tool", command.tool,
        "command", command.summary,
        "running", command.running);
    // clang-format on
    return true;
}

static bool describe_all(gb_db *db, void *context, gb_error *err)
{
    const survey *self = context;
    for (size_t i = 0, bytes = 0; i < self->count && bytes < REPLY_BYTES; i++) {
        json_t *entry = NULL;
        if (!describe(db, self->tenant_id, self->samples[i].sandbox, &entry, err))
            return false;
        if (entry) {
            bytes += json_dumpb(entry, NULL, 0, JSON_COMPACT);
            json_array_append_new(self->entries, entry);
        }
    }
    return true;
}

bool gb_usage_list(gb_worker *worker, const char *tenant_id, const json_t *query, json_t **reply,
                   gb_error *err)
{
    json_auto_t *status = NULL;
    gb_error unreachable;
    bool measured = gb_roster_status(worker->roster, &status, &unreachable);
    const json_t *sandboxes = json_object_get(status, "sandboxes");
    GB_AUTO_FREE sample *samples = gb_resize(NULL, json_array_size(sandboxes) + 1, sizeof(sample));
    size_t count = 0;
    sample total = {0};
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        if (!has(sandbox, "tenant_id", tenant_id) ||
            !has(sandbox, "tenant_id", gb_member_text(query, "tenant")) ||
            !has(sandbox, "run_id", gb_member_text(query, "run")))
            continue;
        samples[count] = (sample){sandbox, gb_member_number(sandbox, "cpu_millicores", 0),
                                  gb_member_number(sandbox, "memory_bytes", 0)};
        total.cpu_millicores += samples[count].cpu_millicores;
        total.memory_bytes += samples[count++].memory_bytes;
    }
    qsort(samples, count, sizeof *samples, busiest_first);
    json_auto_t *entries = json_array();
    uint64_t limit = gb_member_number(query, "limit", USUAL_LIMIT);
    survey shown = {tenant_id, samples, GB_MIN(count, limit), entries};
    if (!gb_db_browse(worker->db, describe_all, &shown, err))
        return false;
    *reply = json_pack("{s:b, s:I, s:I, s:I, s:O}", "measured", measured, "sandboxes",
                       (json_int_t)count, "cpu_millicores", (json_int_t)total.cpu_millicores,
                       "memory_bytes", (json_int_t)total.memory_bytes, "usage", entries);
    return true;
}
