#include "worker/egress/journal.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "db/usage.h"
#include "egress/reason.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define PATH_BYTES_MAX 512
#define REFUSALS_MAX 100
#define REFUSALS_READ "2000" /* the latest, in which those are sought */

const gb_metric gb_metric_egress_refusals = {"glovebox_egress_refusals_total", GB_COUNTER,
                                             "Attempts to connect that were refused.", "reason"};
static const gb_metric connections = {"glovebox_egress_connections_total", GB_COUNTER,
                                      .help = "Connections that were allowed and made."};

static const gb_metric bytes = {"glovebox_egress_bytes_total", GB_COUNTER,
                                "Bytes that moved over connections that have ended.", "direction"};

static const gb_field refusal_fields[] = {
    {"host", .type = GB_STRING},
    {"port", .type = GB_INTEGER},
    {"reason", .type = GB_STRING},
    {0},
};

static const gb_field decision_fields[] = {
    {"at", .type = GB_STRING},
    {"tenant_id", .type = GB_STRING},
    {"run_id", .type = GB_STRING},
    {"call_id", GB_STRING, .about = "As in GET /v1/audit."},
    {"tool", .type = GB_STRING},
    {"host", GB_STRING, .about = "Empty if the request could not be read."},
    {"port", .type = GB_INTEGER},
    {"address", GB_STRING, .about = "The one dialled, or the one refused.", .nullable = true},
    {"outcome", GB_STRING, .about = "allowed or refused."},
    {"reason", .type = GB_STRING},
    {"bytes_sent", GB_INTEGER, .about = "Null until an allowed connection has ended.",
     .nullable = true},
    {"bytes_received", GB_INTEGER, .nullable = true},
    {"method", GB_STRING, .about = "Null unless the worker made the request itself.",
     .nullable = true},
    {"path", GB_STRING, .about = "Without its query, and cut to 512 bytes.", .nullable = true},
    {"status", GB_INTEGER, .about = "Of the reply.", .nullable = true},
    {"credential", GB_STRING, .about = "The name of the one that was sent.", .nullable = true},
    {0},
};

const gb_field gb_refusal_field = {.type = GB_OBJECT, .members = refusal_fields};
const gb_field gb_decision_field = {.type = GB_OBJECT, .members = decision_fields};

void gb_journal_id_at(int64_t wall_ms, char id[GB_ID_SIZE])
{
    snprintf(id, GB_ID_SIZE, "%012" PRIx64, GB_MAX(wall_ms, 0));
}

static json_t *describe_refusal(const char *host, int port, const char *reason)
{
    return json_pack("{s:s, s:i, s:s}", "host", host, "port", port, "reason", reason);
}

static void note_refusal(gb_journal *journal, const gb_egress_decision *decision)
{
    json_auto_t *refusal = describe_refusal(decision->host, decision->port, decision->reason);
    if (!journal->refused)
        journal->refused = json_array();
    for (size_t i = 0; i < json_array_size(journal->refused); i++)
        if (json_equal(json_array_get(journal->refused, i), refusal))
            return;
    if (json_array_size(journal->refused) < REFUSALS_MAX)
        json_array_append(journal->refused, refusal);
}

/* A query may hold a secret. For free(). */
static char *path_to_store(const char *path)
{
    if (!path)
        return NULL;
    GB_AUTO_FREE char *start = gb_copy_bytes(path, GB_MIN(strcspn(path, "?#"), PATH_BYTES_MAX));
    char *shown = gb_printable(start);
    if (strlen(shown) > PATH_BYTES_MAX)
        shown[gb_utf8_floor(shown, strlen(shown), PATH_BYTES_MAX)] = '\0';
    return shown;
}

static gb_value unless_zero(uint64_t number)
{
    return number ? GB_SQL_NUMBER(number) : GB_SQL_NULL;
}

bool gb_journal_store(gb_db *db, gb_metrics *metrics, const gb_decision_origin *origin,
                      unsigned place, const gb_egress_decision *decision,
                      const gb_journal_detail *detail, gb_error *err)
{
    static const gb_journal_detail none;
    detail = detail ? detail : &none;
    GB_AUTO_FREE char *path = path_to_store(detail->path);
    const char *outcome = decision->allowed ? "allowed" : "refused";
    GB_LOG(GB_INFO, "egress.decision", GB_TEXT("tenant", origin->tenant_id),
           GB_TEXT("run", origin->run_id), GB_TEXT("call", origin->call_id),
           GB_TEXT("host", decision->host), GB_NUMBER("port", decision->port),
           GB_TEXT("address", decision->address), GB_TEXT("outcome", outcome),
           GB_TEXT("reason", decision->reason), GB_TEXT("method", detail->method),
           GB_TEXT("path", path), GB_TEXT("credential", detail->credential));
    gb_reason reason = gb_reason_from_name(decision->reason);
    if (decision->allowed)
        gb_metric_add(metrics, &connections, NULL, 1);
    else
        gb_metric_add(metrics, &gb_metric_egress_refusals,
                      reason < GB_REASON_COUNT ? gb_reasons[reason].name : "other", 1);
    int64_t now_ms = gb_wall_ms(); /* the worker's own, which a broken proxy cannot backdate */
    char prefix[GB_ID_SIZE];
    gb_journal_id_at(now_ms, prefix);
    GB_AUTO_FREE char *id = gb_format("%s%08x%s", prefix, place, origin->call_id);
    GB_DB_FOR(origin->tenant_id);
    /* A full trail admits no call. Of those that are under way, the log has the decisions. */
    return gb_db_run(db,
                     "INSERT INTO egress_decisions (decision_id, decided_at, tenant_id, run_id, "
                     "call_id, tool, host, port, address, outcome, reason, open_connection, "
                     "method, path, status, credential) "
                     "SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, "
                     "$16" GB_UNLESS_TRAIL_IS_FULL("$3"),
                     GB_VALUES(GB_SQL_TEXT(id), GB_SQL_NUMBER(now_ms),
                               GB_SQL_TEXT(origin->tenant_id), GB_SQL_TEXT(origin->run_id),
                               GB_SQL_TEXT(origin->call_id), GB_SQL_TEXT(origin->tool),
                               GB_SQL_TEXT(decision->host), GB_SQL_NUMBER(decision->port),
                               GB_SQL_TEXT(*decision->address ? decision->address : NULL),
                               GB_SQL_TEXT(outcome), GB_SQL_TEXT(decision->reason),
                               unless_zero(decision->allowed ? detail->traffic.connection : 0),
                               GB_SQL_TEXT(detail->method), GB_SQL_TEXT(path),
                               unless_zero((uint64_t)detail->status),
                               GB_SQL_TEXT(detail->credential)),
                     NULL, err);
}

bool gb_journal_complete(gb_db *db, gb_metrics *metrics, const gb_decision_origin *origin,
                         const gb_journal_detail *detail, gb_error *err)
{
    const gb_traffic *traffic = &detail->traffic;
    gb_metric_add(metrics, &bytes, "sent", (double)traffic->sent);
    gb_metric_add(metrics, &bytes, "received", (double)traffic->received);
    GB_DB_FOR(origin->tenant_id);
    return gb_db_run(db,
                     "UPDATE egress_decisions SET open_connection = NULL, bytes_sent = $3, "
                     "bytes_received = $4, status = $5 WHERE open_connection = $1 AND run_id = $2",
                     GB_VALUES(GB_SQL_NUMBER(traffic->connection), GB_SQL_TEXT(origin->run_id),
                               GB_SQL_NUMBER(traffic->sent), GB_SQL_NUMBER(traffic->received),
                               unless_zero((uint64_t)detail->status)),
                     NULL, err);
}

static gb_decision_origin origin_of(const gb_run_call *call)
{
    return (gb_decision_origin){call->run.tenant_id, call->run.id, call->id, call->tool};
}

bool gb_journal_record(gb_journal *journal, const gb_egress_decision *decision,
                       const gb_journal_detail *detail, gb_error *err)
{
    const gb_run_call *call = journal->call;
    gb_decision_origin origin = origin_of(call);
    if (!decision->allowed)
        note_refusal(journal, decision);
    return gb_journal_store(call->worker->db, call->worker->metrics, &origin, journal->count++,
                            decision, detail, err);
}

void gb_journal_finish(gb_journal *journal, const gb_journal_detail *detail)
{
    const gb_run_call *call = journal->call;
    gb_decision_origin origin = origin_of(call);
    gb_error err;
    if (!gb_journal_complete(call->worker->db, call->worker->metrics, &origin, detail, &err))
        GB_LOG(GB_ERROR, "egress.not_stored", GB_TEXT("call", call->id),
               GB_TEXT("message", err.message));
}

bool gb_journal_find_refused(gb_db *db, const char *run_id, const char *call_id, json_t **refused,
                             gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(
            db,
            "SELECT host, port, reason FROM (SELECT host, port, reason, decision_id FROM "
            "egress_decisions WHERE run_id = $1 AND call_id = $2 AND outcome = 'refused' ORDER BY "
            "decision_id DESC LIMIT " REFUSALS_READ ") AS latest GROUP BY host, port, reason "
            "ORDER BY MIN(decision_id) LIMIT $3",
            GB_VALUES(GB_SQL_TEXT(run_id), GB_SQL_TEXT(call_id), GB_SQL_NUMBER(REFUSALS_MAX)),
            &rows, err))
        return false;
    *refused = json_array();
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        json_array_append_new(*refused, describe_refusal(gb_rows_text(rows, i, 0),
                                                         (int)gb_rows_number(rows, i, 1),
                                                         gb_rows_text(rows, i, 2)));
    return true;
}

json_t *gb_journal_refused(const gb_journal *journal)
{
    return journal->refused ? json_incref(journal->refused) : json_array();
}

void gb_journal_release(gb_journal *journal)
{
    json_decref(GB_TAKE(journal->refused));
}

static json_t *describe(const gb_rows *rows, size_t row)
{
    json_t *decision = json_pack("{s:o}", "at", gb_json_time(gb_rows_number(rows, row, 1)));
    for (size_t i = 1; decision_fields[i].name; i++)
        json_object_set_new(decision, decision_fields[i].name,
                            decision_fields[i].type == GB_INTEGER && gb_rows_text(rows, row, i + 1)
                                ? json_integer(gb_rows_number(rows, row, i + 1))
                                : json_pack("s?", gb_rows_text(rows, row, i + 1)));
    return decision;
}

gb_page gb_journal_page(void)
{
    /* After the id, the columns are in the order of decision_fields. */
    return (gb_page){
        "decisions", "egress_decisions", "decision_id",
        "decision_id, decided_at, tenant_id, run_id, call_id, tool, host, port, "
        "address, outcome, reason, bytes_sent, bytes_received, method, path, status, credential",
        .describe = describe};
}
