/* A tenant's view of its own limits, and of how much of them it uses. */
#include "artifacts/catalog/catalog.h"
#include "base/error.h"
#include "db/usage.h"
#include "worker/calls/list.h"
#include "worker/egress/boundary.h"
#include "worker/fronts/http/route.h"
#include "worker/runs/placements.h"
#include "worker/runs/snapshots.h"

#include <string.h>

static const gb_field query_fields[] = {
    {"tenant", GB_STRING, .about = "Another tenant, for an operator.", .optional = true,
     .maximum = GB_ID_SIZE - 1},
    {0},
};

static const gb_field usage_fields[] = {
    {"runs", GB_INTEGER, .about = "Runs that have not ended."},
    {"sandboxes", .type = GB_INTEGER},
    {"calls", GB_INTEGER, .about = "In flight on the worker that answers."},
    {"artifact_bytes", .type = GB_INTEGER},
    {"snapshot_bytes", .type = GB_INTEGER},
    {"audit_bytes", .type = GB_INTEGER},
    {0},
};

static const gb_field tenant_fields[] = {
    {"tenant_id", .type = GB_STRING},
    {"scopes", GB_ARRAY, .about = "Those of the caller's token.",
     .element = &(const gb_field){.type = GB_STRING}},
    {"image", GB_STRING, .about = "The image of a run that names none."},
    {"settings", GB_OBJECT, .about = "All that applies, with the keys of tenants.overrides."},
    {"usage", GB_OBJECT, .members = usage_fields},
    {0},
};

static bool count_artifact_bytes(gb_artifacts *artifacts, const char *tenant_id, uint64_t *bytes,
                                 gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_artifacts_usage(artifacts, &rows, err))
        return false;
    *bytes = 0;
    for (size_t row = 0; row < gb_rows_count(rows); row++)
        if (strcmp(gb_rows_text(rows, row, 0), tenant_id) == 0)
            *bytes = (uint64_t)gb_rows_number(rows, row, 1);
    return true;
}

static json_t *describe_scopes(unsigned scopes)
{
    json_t *names = json_array();
    for (unsigned scope = 1; scope <= scopes; scope <<= 1) {
        GB_AUTO_FREE char *name = gb_scopes_format(scopes & scope, "");
        if (*name)
            json_array_append_new(names, json_string(name));
    }
    return names;
}

static bool show(gb_http_request *request, gb_error *err)
{
    gb_worker *worker = request->worker;
    const char *own = request->principal.tenant_id;
    const char *named = gb_member_text(request->query, "tenant"), *id = named ? named : own;
    GB_DB_FOR(own);
    uint64_t runs, sandboxes, artifact_bytes, snapshot_bytes, audit_bytes;
    if ((strcmp(id, own) != 0 &&
         !gb_principal_require(&request->principal, GB_SCOPE_OPERATOR, err)) ||
        !gb_tenant_usage(worker->db, id, GB_TENANT_UNFINISHED_RUNS, &runs, err) ||
        !gb_tenant_usage(worker->db, id, GB_TENANT_TRAIL_BYTES, &audit_bytes, err) ||
        !gb_placements_count(worker->db, id, &sandboxes, err) ||
        !gb_snapshots_usage(worker->db, id, &snapshot_bytes, err) ||
        !count_artifact_bytes(worker->artifacts, id, &artifact_bytes, err))
        return false;
    GB_AUTO_TENANT_SETTINGS settings = gb_boundary_tenant(worker->boundary, id);
    // clang-format off
    return gb_reply_json(request, json_pack("{s:s, s:o, s:s, s:o, s:{s:I, s:I, s:I, s:I, s:I, s:I}}",
        "tenant_id", id,
        "scopes", describe_scopes(request->principal.scopes),
        "image", settings.image,
        "settings", gb_tenant_settings_describe(&settings),
        "usage",
            "runs", (json_int_t)runs,
            "sandboxes", (json_int_t)sandboxes,
            "calls", (json_int_t)gb_calls_count_tenant(worker->calls, id),
            "artifact_bytes", (json_int_t)artifact_bytes,
            "snapshot_bytes", (json_int_t)snapshot_bytes,
            "audit_bytes", (json_int_t)audit_bytes));
    // clang-format on
}

const gb_route gb_routes_tenant[] = {
    {"GET", "/v1/tenant", "getTenant", "Shows the caller's limits, and how much of them it uses.",
     .query = query_fields, .reply = tenant_fields, .handle = show},
    {0},
};
