#include "worker/egress/journal.h"

#include "base/clock.h"
#include "base/log.h"
#include "egress/reason.h"

#include <inttypes.h>
#include <stdio.h>

#define REFUSALS_MAX 100

const gb_metric gb_metric_egress_refusals = {"glovebox_egress_refusals_total", GB_COUNTER,
                                             "Attempts to connect that were refused.", "reason"};
static const gb_metric connections = {"glovebox_egress_connections_total", GB_COUNTER,
                                      .help = "Connections that were allowed and made."};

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
    {0},
};

const gb_field gb_refusal_field = {.type = GB_OBJECT, .members = refusal_fields};
const gb_field gb_decision_field = {.type = GB_OBJECT, .members = decision_fields};

void gb_journal_id_at(int64_t wall_ms, char id[GB_ID_SIZE])
{
    snprintf(id, GB_ID_SIZE, "%012" PRIx64, GB_MAX(wall_ms, 0));
}

static void note_refusal(gb_journal *journal, const gb_egress_decision *decision)
{
    gb_reason reason = gb_reason_from_name(decision->reason);
    gb_metric_add(journal->call->worker->metrics, &gb_metric_egress_refusals,
                  reason < GB_REASON_COUNT ? gb_reasons[reason].name : "other", 1);
    json_auto_t *refusal = json_pack("{s:s, s:i, s:s}", "host", decision->host, "port",
                                     decision->port, "reason", decision->reason);
    if (!journal->refused)
        journal->refused = json_array();
    for (size_t i = 0; i < json_array_size(journal->refused); i++)
        if (json_equal(json_array_get(journal->refused, i), refusal))
            return;
    if (json_array_size(journal->refused) < REFUSALS_MAX)
        json_array_append(journal->refused, refusal);
}

bool gb_journal_record(gb_journal *journal, const gb_egress_decision *decision, gb_error *err)
{
    const gb_run_call *call = journal->call;
    const char *outcome = decision->allowed ? "allowed" : "refused";
    GB_LOG(GB_INFO, "egress.decision", GB_TEXT("tenant", call->run.tenant_id),
           GB_TEXT("run", call->run.id), GB_TEXT("call", call->id), GB_TEXT("host", decision->host),
           GB_NUMBER("port", decision->port), GB_TEXT("address", decision->address),
           GB_TEXT("outcome", outcome), GB_TEXT("reason", decision->reason));
    if (decision->allowed)
        gb_metric_add(call->worker->metrics, &connections, NULL, 1);
    else
        note_refusal(journal, decision);
    int64_t now_ms = gb_wall_ms(); /* the worker's own, which a broken proxy cannot backdate */
    char prefix[GB_ID_SIZE];
    gb_journal_id_at(now_ms, prefix);
    GB_AUTO_FREE char *id = gb_format("%s%08x%s", prefix, journal->count++, call->id);
    return gb_db_run(call->worker->db,
                     "INSERT INTO egress_decisions (decision_id, decided_at, tenant_id, run_id, "
                     "call_id, tool, host, port, address, outcome, reason) "
                     "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
                     GB_VALUES(GB_SQL_TEXT(id), GB_SQL_NUMBER(now_ms),
                               GB_SQL_TEXT(call->run.tenant_id), GB_SQL_TEXT(call->run.id),
                               GB_SQL_TEXT(call->id), GB_SQL_TEXT(call->tool),
                               GB_SQL_TEXT(decision->host), GB_SQL_NUMBER(decision->port),
                               GB_SQL_TEXT(*decision->address ? decision->address : NULL),
                               GB_SQL_TEXT(outcome), GB_SQL_TEXT(decision->reason)),
                     NULL, err);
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
                            decision_fields[i].type == GB_INTEGER
                                ? json_integer(gb_rows_number(rows, row, i + 1))
                                : json_pack("s?", gb_rows_text(rows, row, i + 1)));
    return decision;
}

gb_page gb_journal_page(void)
{
    /* After the id, the columns are in the order of decision_fields. */
    return (gb_page){"decisions",
                     "SELECT decision_id, decided_at, tenant_id, run_id, call_id, tool, host, "
                     "port, address, outcome, reason FROM egress_decisions",
                     "decision_id", .describe = describe};
}
