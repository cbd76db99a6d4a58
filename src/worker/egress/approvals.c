#include "worker/egress/approvals.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "config/grants.h"

#include <inttypes.h>
#include <string.h>

#define OPEN "state IN ('pending', 'approved')"
#define OF_CALL " FROM audit WHERE audit.call_id = approvals.call_id"
#define COLUMNS                                                                                    \
    "approval_id, state, expires_at, destinations, tenant_id, run_id, tool, grants, created_at, "  \
    "decided_at, decided_by, (SELECT arguments" OF_CALL "), run_grants, "                          \
    "COALESCE(credentials, '[]')"
#define SELECT_APPROVALS "SELECT " COLUMNS " FROM approvals"
#define OF_SUBJECT "tenant_id = $1 AND run_id = $2 AND tool = $3 AND arguments_sha256 = $4"
#define SUBJECT(subject)                                                                           \
    GB_SQL_TEXT((subject)->call->run.tenant_id), GB_SQL_TEXT((subject)->call->run.id),             \
        GB_SQL_TEXT((subject)->call->tool), GB_SQL_TEXT((subject)->arguments_sha256)

const char *const gb_approval_state_names[] = {"pending", "approved", "denied",
                                               "used",    "expired",  NULL};

const gb_field gb_approval_fields[] = {
    {"approval_id", .type = GB_STRING},
    {"state", GB_STRING, .choices = gb_approval_state_names},
    {"tenant_id", .type = GB_STRING},
    {"run_id", .type = GB_STRING},
    {"tool", .type = GB_STRING},
    {"arguments", GB_OBJECT, .about = "As the audit trail keeps them.", .nullable = true},
    {"classes", GB_ARRAY,
     .element = &(const gb_field){.type = GB_STRING, .choices = gb_grant_class_names}},
    {"run_classes", GB_ARRAY, .about = "Those that it approves for the rest of the run.",
     .element = &(const gb_field){.type = GB_STRING, .choices = gb_grant_class_names}},
    {"destinations", GB_ARRAY, .about = "All that the call will be able to reach.",
     .element = &gb_destination_field},
    {"credentials", GB_ARRAY, .about = "The names of those that its sandbox will be able to use.",
     .element = &(const gb_field){.type = GB_STRING}},
    {"created_at", .type = GB_STRING},
    {"expires_at", .type = GB_STRING},
    {"decided_at", GB_STRING, .nullable = true},
    {"decided_by", GB_STRING, .about = "A token's id. Null in auth_mode dev.", .nullable = true},
    {0},
};

static gb_approval_state state_of(const gb_rows *rows, size_t row)
{
    gb_approval_state state = GB_APPROVAL_PENDING;
    while (state < GB_APPROVAL_EXPIRED &&
           strcmp(gb_approval_state_names[state], gb_rows_text(rows, row, 1)) != 0)
        state++;
    bool overdue = state <= GB_APPROVAL_APPROVED && gb_rows_number(rows, row, 2) <= gb_wall_ms();
    return overdue ? GB_APPROVAL_EXPIRED : state;
}

static json_t *json_column(const gb_rows *rows, size_t row, size_t column)
{
    const char *text = gb_rows_text(rows, row, column);
    return text ? json_loads(text, 0, NULL) : NULL;
}

static json_t *class_names(int64_t grant)
{
    json_t *classes = json_array();
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        if (grant & gb_grant_classes[i].bit)
            json_array_append_new(classes, json_string(gb_grant_class_names[i]));
    return classes;
}

static json_t *describe(const gb_rows *rows, size_t row)
{
    // clang-format off
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:o?, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:s?}",
                     "approval_id", gb_rows_text(rows, row, 0),
                     "state", gb_approval_state_names[state_of(rows, row)],
                     "tenant_id", gb_rows_text(rows, row, 4),
                     "run_id", gb_rows_text(rows, row, 5),
                     "tool", gb_rows_text(rows, row, 6),
                     "arguments", json_column(rows, row, 11),
                     "classes", class_names(gb_rows_number(rows, row, 7)),
                     "run_classes", class_names(gb_rows_number(rows, row, 12)),
                     "destinations", json_column(rows, row, 3),
                     "credentials", json_column(rows, row, 13),
                     "created_at", gb_json_time(gb_rows_number(rows, row, 8)),
                     "expires_at", gb_json_time(gb_rows_number(rows, row, 2)),
                     "decided_at", gb_json_time(gb_rows_number(rows, row, 9)),
                     "decided_by", gb_rows_text(rows, row, 10));
    // clang-format on
}

bool gb_approval_request(const gb_approval_subject *subject,
                         const gb_destination_list *destinations, uint64_t lifetime_seconds,
                         char id[GB_ID_SIZE], gb_error *err)
{
    const gb_run_call *call = subject->call;
    GB_DB_FOR(call->run.tenant_id);
    json_auto_t *listed = gb_destinations_to_json(destinations);
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, listed);
    int64_t now_ms = gb_wall_ms();
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(call->worker->db,
                   SELECT_APPROVALS " WHERE " OF_SUBJECT " AND grants = $5 AND destinations = $6 "
                                    "AND state = 'pending' AND expires_at > $7",
                   GB_VALUES(SUBJECT(subject), GB_SQL_NUMBER(subject->grant),
                             GB_SQL_TEXT(text.data), GB_SQL_NUMBER(now_ms)),
                   &rows, err))
        return false;
    if (gb_rows_count(rows) > 0)
        return gb_set_string(id, GB_ID_SIZE, gb_rows_text(rows, 0, 0));
    GB_AUTO_BUFFER names = {0};
    if (subject->credentials)
        gb_json_append(&names, subject->credentials);
    gb_new_id(id);
    if (!gb_db_run(call->worker->db,
                   "INSERT INTO approvals (tenant_id, run_id, tool, arguments_sha256, grants, "
                   "destinations, created_at, expires_at, approval_id, call_id, run_grants, "
                   "credentials, state) "
                   "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, 'pending')",
                   GB_VALUES(SUBJECT(subject), GB_SQL_NUMBER(subject->grant),
                             GB_SQL_TEXT(text.data), GB_SQL_NUMBER(now_ms),
                             GB_SQL_NUMBER(now_ms + (int64_t)lifetime_seconds * 1000),
                             GB_SQL_TEXT(id), GB_SQL_TEXT(call->id),
                             GB_SQL_NUMBER(subject->run_grant), GB_SQL_TEXT(names.data)),
                   NULL, err))
        return false;
    GB_LOG(GB_INFO, "approval.requested", GB_TEXT("tenant", call->run.tenant_id),
           GB_TEXT("run", call->run.id), GB_TEXT("approval", id), GB_TEXT("tool", call->tool));
    return true;
}

bool gb_approval_find(const gb_approval_subject *subject, const char *id, gb_approval_state *state,
                      gb_destination_list *destinations, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(subject->call->worker->db,
                   SELECT_APPROVALS " WHERE " OF_SUBJECT " AND approval_id = $5",
                   GB_VALUES(SUBJECT(subject), GB_SQL_TEXT(id)), &rows, err))
        return false;
    if (gb_rows_count(rows) == 0 || subject->grant & ~(unsigned)gb_rows_number(rows, 0, 7))
        return GB_FAIL(err, GB_POLICY_DENIED,
                       "approval_id is not for this call: repeat the call that asked for it, on "
                       "the same run and with the same arguments, or leave approval_id out");
    json_auto_t *listed = json_column(rows, 0, 3);
    *destinations = gb_destinations_from_json(listed);
    *state = state_of(rows, 0);
    return true;
}

static bool covers_all(const gb_destination_list *approved, const gb_destination_list *opened)
{
    for (size_t i = 0; i < opened->count; i++)
        if (!gb_destination_list_covers(approved, opened->items[i].host, opened->items[i].port))
            return false;
    return true;
}

bool gb_approvals_find_standing(gb_db *db, const gb_run *run, const gb_egress_policy *lists,
                                unsigned *grant, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT run_grants, destinations FROM approvals WHERE run_id = $1 AND "
                   "state = 'used' AND run_grants <> 0 ORDER BY approval_id DESC LIMIT 16",
                   GB_VALUES(GB_SQL_TEXT(run->id)), &rows, err))
        return false;
    *grant = 0;
    for (size_t row = 0; row < gb_rows_count(rows); row++) {
        json_auto_t *listed = json_column(rows, row, 1);
        GB_AUTO_DESTINATIONS approved = gb_destinations_from_json(listed);
        for (size_t i = 0; i < GB_GRANT_CLASSES; i++) {
            GB_AUTO_DESTINATIONS opened = gb_egress_granted(lists, gb_grant_classes[i].bit);
            if (covers_all(&approved, &opened))
                *grant |= gb_grant_classes[i].bit & (unsigned)gb_rows_number(rows, row, 0);
        }
    }
    return true;
}

bool gb_approval_is_settled(gb_db *db, const char *id)
{
    GB_AUTO(gb_rows) *rows = NULL;
    gb_error ignored;
    return gb_db_run(db,
                     "SELECT 1 FROM approvals WHERE approval_id = $1 AND "
                     "(state <> 'pending' OR expires_at <= $2)",
                     GB_VALUES(GB_SQL_TEXT(id), GB_SQL_NUMBER(gb_wall_ms())), &rows, &ignored) &&
           gb_rows_count(rows) > 0;
}

bool gb_approval_move(gb_db *db, const char *id, gb_approval_state from, gb_approval_state to,
                      bool *moved, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "UPDATE approvals SET state = $3 WHERE approval_id = $1 AND state = $2 AND "
                   "expires_at > $4 RETURNING approval_id",
                   GB_VALUES(GB_SQL_TEXT(id), GB_SQL_TEXT(gb_approval_state_names[from]),
                             GB_SQL_TEXT(gb_approval_state_names[to]), GB_SQL_NUMBER(gb_wall_ms())),
                   &rows, err))
        return false;
    *moved = gb_rows_count(rows) > 0;
    return true;
}

static bool find_visible(gb_db *db, const gb_principal *principal, const char *id, gb_rows **found,
                         gb_error *err)
{
    const char *tenant_id = gb_principal_sees(principal);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, SELECT_APPROVALS " WHERE approval_id = $1",
                   GB_VALUES(GB_SQL_TEXT(gb_is_id(id) ? id : "")), &rows, err))
        return false;
    if (gb_rows_count(rows) == 0 || (tenant_id && strcmp(tenant_id, gb_rows_text(rows, 0, 4)) != 0))
        return GB_FAIL(err, GB_NOT_FOUND, "there is no such approval: see GET /v1/approvals%s",
                       tenant_id ? ". Another tenant's needs a token with the scope operator too"
                                 : "");
    gb_rows_free(*found);
    *found = GB_TAKE(rows);
    return true;
}

bool gb_approval_decide(gb_db *db, const gb_principal *principal, const char *id,
                        gb_approval_state verdict, json_t **approval, gb_error *err)
{
    const char *name = gb_approval_state_names[verdict];
    GB_AUTO(gb_rows) *rows = NULL;
    if (!find_visible(db, principal, id, &rows, err) ||
        !gb_db_run(db,
                   "UPDATE approvals SET state = $2, decided_at = $3, decided_by = $4 "
                   "WHERE approval_id = $1 AND " OPEN " AND state <> $2 AND expires_at > $3",
                   GB_VALUES(GB_SQL_TEXT(id), GB_SQL_TEXT(name), GB_SQL_NUMBER(gb_wall_ms()),
                             GB_SQL_TEXT(*principal->token_id ? principal->token_id : NULL)),
                   NULL, err) ||
        !find_visible(db, principal, id, &rows, err))
        return false;
    if (state_of(rows, 0) != verdict)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "the approval is already %s: repeating the call asks for a new one",
                       gb_approval_state_names[state_of(rows, 0)]);
    GB_LOG(GB_INFO, "approval.decided", GB_TEXT("tenant", gb_rows_text(rows, 0, 4)),
           GB_TEXT("run", gb_rows_text(rows, 0, 5)), GB_TEXT("approval", id),
           GB_TEXT("state", name), GB_TEXT("token", principal->token_id));
    *approval = describe(rows, 0);
    return true;
}

gb_page gb_approvals_page(const gb_principal *principal, const char *state)
{
    gb_page page = {"approvals",
                    "approvals",
                    "approval_id",
                    COLUMNS,
                    describe,
                    .size = "octet_length(destinations) + "
                            "COALESCE((SELECT octet_length(arguments)" OF_CALL "), 0)"};
    gb_page_of_tenant(&page, gb_principal_sees(principal), NULL);
    bool expired = state && strcmp(state, "expired") == 0; /* perhaps not yet stored as that */
    gb_page_use_index(
        &page, (gb_page_index){"state",
                               {state, expired ? "pending" : NULL, expired ? "approved" : NULL},
                               "tenant_id",
                               .prefix_value = page.tenant_id});
    GB_AUTO_FREE char *present = gb_format("CASE WHEN " OPEN " AND expires_at <= %" PRId64
                                           " THEN 'expired' ELSE state END = ?",
                                           gb_wall_ms());
    gb_page_where(&page, present, state);
    return page;
}
