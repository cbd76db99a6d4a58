/* Reading the audit trail. */
#include "worker/calls/summary.h"
#include "worker/common/page.h"
#include "worker/fronts/http/route.h"

#include <inttypes.h>
#include <stdio.h>

static const gb_field query_fields[] = {
    {"run", GB_STRING, .about = "Only the calls on this run.", .optional = true},
    {"tenant", GB_STRING, .optional = true},
    {"since", GB_STRING, .about = "From this time: RFC 3339, a date, or an age such as 2h.",
     .optional = true},
    {"until", GB_STRING, .about = "Before this time.", .optional = true},
    GB_PAGE_QUERY_FIELDS,
    {0},
};

static const gb_field call_fields[] = {
    {"call_id", .type = GB_STRING},
    {"tenant_id", .type = GB_STRING},
    {"run_id", .type = GB_STRING},
    {"lease_epoch", .type = GB_INTEGER},
    {"token_id", GB_STRING, .about = "Null in auth_mode dev.", .nullable = true},
    {"tool", GB_STRING, .about = "A tool's name, files.put or files.get."},
    {"argv", GB_ARRAY, .nullable = true, .element = &(const gb_field){.type = GB_STRING}},
    {"arguments", GB_OBJECT,
     .about = "The other arguments that are kept, such as a path. \"truncated\" is there if any "
              "was cut."},
    {"started_at", .type = GB_STRING},
    {"outcome", GB_STRING,
     .about = "ok or an error's code. Null while the call runs, or if the worker died under it.",
     .nullable = true},
    {"duration_ms", GB_INTEGER, .nullable = true},
    {"exit_code", GB_INTEGER, .nullable = true},
    {"killed_by", GB_STRING, .nullable = true},
    {"script_call_id", GB_STRING, .about = "Of the script that made it over the bridge.",
     .nullable = true},
    {"summary", GB_STRING, .about = "The start of its command, source, URL or path, for a person."},
    {"interrupted_by", GB_STRING, .about = "A token's id.", .nullable = true},
    {"cpu_ms", GB_INTEGER, .nullable = true},
    {"memory_peak_bytes", GB_INTEGER, .nullable = true},
    {"effects", GB_OBJECT,
     .about = "The first 4 KiB of its files_changed, files_changed_truncated, and the kinds of its "
              "sandbox_events. Null if it had none.",
     .nullable = true},
    {0},
};

static const gb_field reply_fields[] = {
    {"calls", GB_ARRAY, .about = "Newest first.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = call_fields}},
    GB_PAGE_CURSOR_FIELD,
    {0},
};

#define COLUMNS                                                                                    \
    "call_id, tenant_id, run_id, lease_epoch, token_id, tool, arguments, started_at, "             \
    "outcome, COALESCE(duration_ms, -1), COALESCE(exit_code, -1), killed_by, script_call_id, "     \
    "interrupted_by, COALESCE(cpu_ms, -1), COALESCE(memory_peak_bytes, -1), COALESCE(effects, "    \
    "'null')"

static json_t *number_or_null(int64_t number)
{
    return number < 0 ? json_null() : json_integer(number);
}

static json_t *describe(const gb_rows *rows, size_t row)
{
    json_t *arguments = json_loads(gb_rows_text(rows, row, 6), 0, NULL);
    json_t *summary = gb_call_summary(arguments, GB_SUMMARY_BYTES);
    json_t *argv = json_incref(json_object_get(arguments, "command"));
    json_object_del(arguments, "command");
    // clang-format off
    return json_pack("{s:s, s:s, s:s, s:I, s:s?, s:s, s:o?, s:o, s:o, s:s?, s:o, s:o, s:s?, s:s?, "
                     "s:o, s:s?, s:o, s:o, s:o?}",
                     "call_id", gb_rows_text(rows, row, 0),
                     "tenant_id", gb_rows_text(rows, row, 1),
                     "run_id", gb_rows_text(rows, row, 2),
                     "lease_epoch", (json_int_t)gb_rows_number(rows, row, 3),
                     "token_id", gb_rows_text(rows, row, 4),
                     "tool", gb_rows_text(rows, row, 5),
                     "argv", argv,
                     "arguments", arguments,
                     "started_at", gb_json_time(gb_rows_number(rows, row, 7)),
                     "outcome", gb_rows_text(rows, row, 8),
                     "duration_ms", number_or_null(gb_rows_number(rows, row, 9)),
                     "exit_code", number_or_null(gb_rows_number(rows, row, 10)),
                     "killed_by", gb_rows_text(rows, row, 11),
                     "script_call_id", gb_rows_text(rows, row, 12),
                     "summary", summary,
                     "interrupted_by", gb_rows_text(rows, row, 13),
                     "cpu_ms", number_or_null(gb_rows_number(rows, row, 14)),
                     "memory_peak_bytes", number_or_null(gb_rows_number(rows, row, 15)),
                     "effects", json_loads(gb_rows_text(rows, row, 16), 0, NULL));
    // clang-format on
}

/* The start of the ids of the calls that were made at that time. */
static void call_id_at(int64_t wall_ms, char id[GB_ID_SIZE])
{
    uint64_t ms = (uint64_t)GB_MAX(wall_ms, 0);
    snprintf(id, GB_ID_SIZE, "%08" PRIx64 "-%04" PRIx64, ms >> 16, ms & 0xffff);
}

static bool list(gb_http_request *request, gb_error *err)
{
    GB_AUTO_PAGE page = {"calls", "audit",  "call_id",
                         COLUMNS, describe, .size = "octet_length(arguments)"};
    gb_page_of_tenant(&page, gb_principal_sees(&request->principal),
                      gb_member_text(request->query, "tenant"));
    gb_page_of_run(&page, gb_member_text(request->query, "run"));
    json_t *reply = NULL;
    return gb_page_of_times(&page, request->query, call_id_at, err) &&
           gb_page_fetch(&page, request->worker->db, request->query, &reply, err) &&
           gb_reply_json(request, reply);
}

const gb_route gb_routes_audit[] = {
    {"GET", "/v1/audit", "listCalls", "Lists the tenant's calls, or all of them for an operator.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR, .query = query_fields, .reply = reply_fields,
     .handle = list},
    {0},
};
