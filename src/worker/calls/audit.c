#include "worker/calls/audit.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "db/usage.h"
#include "worker/calls/failure.h"
#include "worker/egress/mcp/servers.h"

/* The most JSON that a row keeps. The first holds the longest command of ordinary text. */
#define ADMITTED_BYTES (96 * 1024)
#define REFUSED_BYTES (4 * 1024)
#define MEMBER_BYTES 256 /* set aside for each argument that follows a long one */
#define CHANGES_BYTES (4 * 1024)
#define CUT_MARK "[truncated]"

static const gb_metric outcomes = {"glovebox_calls_total", GB_COUNTER,
                                   "Tool and file calls that have ended.", "outcome"};
static const gb_metric by_tenant = {"glovebox_tenant_calls_total", GB_COUNTER,
                                    "A tenant's tool and file calls that have ended.", "tenant"};
static const gb_metric durations = {"glovebox_call_seconds", GB_HISTOGRAM,
                                    "How long tool and file calls took.", "tool"};

static size_t stored_size(const json_t *value)
{
    return json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
}

static json_t *shorten_text(const json_t *value, size_t room)
{
    const char *text = json_string_value(value);
    size_t length = json_string_length(value), kept = 0;
    for (size_t used = 0; kept < length; kept++) {
        used += (unsigned char)text[kept] < ' '           ? 6
                : text[kept] == '"' || text[kept] == '\\' ? 2
                                                          : 1;
        if (used > room)
            break;
    }
    return json_pack("s%+", text ? text : "", kept ? gb_utf8_floor(text, length, kept) : 0,
                     CUT_MARK);
}

/* A new reference to the value, or to its first `room` bytes and a mark. */
static json_t *shorten(json_t *value, size_t room)
{
    if (stored_size(value) <= room)
        return json_incref(value);
    if (!json_is_array(value))
        return shorten_text(value, room);
    json_t *kept = json_array(), *item;
    for (size_t i = 0; (item = json_array_get(value, i)) && stored_size(item) < room; i++) {
        room -= stored_size(item) + 1;
        json_array_append(kept, item);
    }
    json_array_append_new(kept, shorten_text(item, room));
    return kept;
}

/* What is cut says so where it ends, so that an approver cannot take it for the whole. */
static void write_arguments(gb_buffer *text, const json_t *arguments, size_t most)
{
    gb_json_append(text, arguments);
    if (text->length <= most)
        return;
    char sha256[GB_SHA256_SIZE];
    gb_sha256(text->data, text->length, sha256);
    json_auto_t *kept = json_pack("{s:{s:I, s:s}}", "truncated", "bytes", (json_int_t)text->length,
                                  "sha256", sha256);
    json_t *object = (json_t *)arguments; /* jansson has no iterator over a constant */
    size_t left = json_object_size(object);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        size_t taken = stored_size(kept) + left-- * MEMBER_BYTES;
        json_object_set_new(kept, json_object_iter_key(at),
                            shorten(json_object_iter_value(at), most - GB_MIN(taken, most)));
    }
    gb_buffer_release(text);
    gb_json_append(text, kept);
}

static bool insert(const gb_run_call *call, const gb_buffer *arguments, gb_error *err)
{
    GB_DB_FOR(call->run.tenant_id);
    const char *token_id = call->caller.principal->token_id;
    return gb_trail_insert(
        call->worker->db,
        "INSERT INTO audit (call_id, tenant_id, run_id, lease_epoch, token_id, tool, "
        "arguments, started_at, script_call_id) "
        "SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9" GB_UNLESS_TRAIL_IS_FULL("$2") " RETURNING 1",
        GB_VALUES(GB_SQL_TEXT(call->id), GB_SQL_TEXT(call->run.tenant_id),
                  GB_SQL_TEXT(call->run.id), GB_SQL_NUMBER(call->run.lease_epoch),
                  GB_SQL_TEXT(*token_id ? token_id : NULL), GB_SQL_TEXT(call->tool),
                  GB_SQL_TEXT(arguments->data), GB_SQL_NUMBER(gb_wall_ms()),
                  GB_SQL_TEXT(call->caller.script_call_id)),
        err);
}

bool gb_audit_begin(const gb_run_call *call, const json_t *arguments, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    write_arguments(&text, arguments, ADMITTED_BYTES);
    return insert(call, &text, err);
}

/* The first of a result's changed files and the kinds of its events, or nothing if it has none. */
static void write_effects(gb_buffer *text, const json_t *result)
{
    const json_t *changes = json_object_get(result, "files_changed");
    const json_t *events = json_object_get(result, "sandbox_events");
    json_auto_t *files = json_array(), *kinds = json_array();
    for (size_t i = 0, bytes = 0; i < json_array_size(changes); i++) {
        json_auto_t *file = json_copy(json_array_get(changes, i));
        json_object_del(file, "sha256");
        bytes += stored_size(file);
        if (bytes > CHANGES_BYTES)
            break;
        json_array_append(files, file);
    }
    for (size_t i = 0; i < json_array_size(events); i++)
        json_array_append(kinds, json_object_get(json_array_get(events, i), "kind"));
    bool cut = json_array_size(files) < json_array_size(changes) ||
               gb_member_flag(result, "files_changed_truncated");
    json_auto_t *effects = json_pack("{s:O, s:b, s:O}", "files_changed", files,
                                     "files_changed_truncated", cut, "sandbox_events", kinds);
    if (cut || json_array_size(files) || json_array_size(kinds))
        gb_json_append(text, effects);
}

static gb_value usage_of(const json_t *result, const char *name)
{
    const json_t *amount = json_object_get(json_object_get(result, "usage"), name);
    return json_is_integer(amount) ? GB_SQL_NUMBER(json_integer_value(amount)) : GB_SQL_NULL;
}

void gb_audit_end(const gb_run_call *call, gb_status outcome)
{
    GB_DB_FOR(call->run.tenant_id);
    const char *code = gb_failure_code(outcome), *killed_by = gb_kill_reason_name(call->killed_by);
    int64_t duration_ms = gb_now_ms() - call->started_ms;
    GB_AUTO_BUFFER effects = {0};
    write_effects(&effects, call->result);
    gb_error err;
    bool stored = gb_db_run(
        call->worker->db,
        "UPDATE audit SET outcome = $2, duration_ms = $3, exit_code = $4, killed_by = $5, "
        "cpu_ms = $6, memory_peak_bytes = $7, effects = $8 WHERE call_id = $1",
        GB_VALUES(GB_SQL_TEXT(call->id), GB_SQL_TEXT(code), GB_SQL_NUMBER(duration_ms),
                  call->exit_code < 0 ? GB_SQL_NULL : GB_SQL_NUMBER(call->exit_code),
                  GB_SQL_TEXT(killed_by), usage_of(call->result, "cpu_ms"),
                  usage_of(call->result, "memory_peak_bytes"), GB_SQL_TEXT(effects.data)),
        NULL, &err);
    gb_log_level level = outcome == GB_SANDBOX_ESCAPE_SUSPECTED ? GB_ALERT
                         : stored                               ? GB_INFO
                                                                : GB_ERROR;
    GB_LOG(level, "call.ended", GB_TEXT("tenant", call->run.tenant_id),
           GB_TEXT("run", call->run.id), GB_TEXT("call", call->id), GB_TEXT("tool", call->tool),
           GB_TEXT("outcome", code), GB_TEXT("killed_by", killed_by),
           GB_NUMBER("duration_ms", duration_ms),
           GB_TEXT("audit_failure", stored ? NULL : err.message));
    gb_metric_add(call->worker->metrics, &outcomes, code, 1);
    gb_metric_add(call->worker->metrics, &by_tenant, call->run.tenant_id, 1);
    /* Tenants choose those names, so they must not become series. */
    const char *tool = gb_starts_with(call->tool, GB_MCP_TOOL_PREFIX) ? "mcp" : call->tool;
    gb_metric_add(call->worker->metrics, &durations, tool, (double)duration_ms / 1000);
}

/* Refusals have no cap on how many are in flight, so they take turns at this. One that gets no turn
 * is still recorded. */
static bool insert_refused(const gb_run_call *call, const json_t *arguments, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    gb_slot slot = {0};
    gb_quotas_take_slot(call->worker->quotas, call->run.tenant_id, GB_WORK_JSON, NULL, &slot, err);
    write_arguments(&text, arguments, REFUSED_BYTES);
    gb_slot_release(&slot);
    return insert(call, &text, err);
}

void gb_audit_refusal(gb_worker *worker, const gb_caller *caller, const char *tool,
                      const json_t *arguments, gb_status outcome)
{
    gb_run_call call = {.worker = worker,
                        .caller = *caller,
                        .tool = tool,
                        .started_ms = gb_now_ms(),
                        .exit_code = -1};
    gb_new_id(call.id);
    gb_error err;
    if (gb_run_find(worker->db, caller->principal->tenant_id, caller->run_id, &call.run, &err) &&
        insert_refused(&call, arguments, &err))
        gb_audit_end(&call, outcome);
    else if (err.status != GB_NOT_FOUND)
        GB_LOG(GB_ERROR, "refusal.not_stored", GB_TEXT("tenant", caller->principal->tenant_id),
               GB_TEXT("tool", tool), GB_TEXT("message", err.message));
}
