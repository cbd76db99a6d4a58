/* Snapshots, whose ids and names then serve as templates. */
#include "worker/operations/snapshots.h"
#include "base/text.h"
#include "worker/fronts/e2b/replies.h"
#include "worker/operations/templates/cache.h"
#include "worker/runs/snapshots.h"

static json_t *describe(const json_t *snapshot)
{
    return json_pack("{s:s, s:[s*]}", "snapshotID", gb_member_text(snapshot, "snapshot_id"),
                     "names", gb_member_text(snapshot, "name"));
}

static bool create(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    json_auto_t *made = NULL;
    gb_caller caller;
    if (!gb_e2b_open(request->worker, &request->principal, request->parameters[0], &sandbox, err) ||
        !gb_e2b_check_running(&sandbox, err) || !gb_http_caller(request, &caller, err))
        return false;
    caller.run_id = sandbox.run_id;
    caller.idempotency_key = gb_http_header(request, GB_IDEMPOTENCY_HEADER);
    if (!json_object_get(request->body, "memory"))
        json_object_set_new(request->body, "memory", json_true());
    return gb_snapshot_create(request->worker, &caller, request->body, &made, err) &&
           gb_reply_json(request, describe(made));
}

/* Gives a page of the core's, or NULL if nothing can match. */
static bool find_page(gb_http_request *request, const char *run_id, json_t **page, gb_error *err)
{
    gb_db *db = request->worker->db;
    const char *tenant_id = request->principal.tenant_id;
    const char *name = gb_member_text(request->query, "name");
    if (name) {
        json_t *found = NULL;
        if (!gb_snapshot_find(db, tenant_id, name, NULL, &found, err))
            return err->status == GB_NOT_FOUND;
        *page = json_pack("{s:[o]}", "snapshots", found);
        return true;
    }
    json_auto_t *query = json_pack("{s:s*, s:O*, s:O*}", "run", run_id, "limit",
                                   json_object_get(request->query, "limit"), "cursor",
                                   json_object_get(request->query, "nextToken"));
    GB_AUTO_SLOT slot = {0};
    return gb_quotas_take_slot(request->worker->quotas, tenant_id, GB_WORK_PAGE, NULL, &slot,
                               err) &&
           gb_snapshots_list(db, tenant_id, query, page, err);
}

/* The others are what a sandbox keeps, and the parts of built templates. */
static bool is_asked_for(const json_t *snapshot)
{
    const char *name = gb_member_text(snapshot, "name");
    return !gb_member_flag(snapshot, "kept") &&
           !(name && gb_starts_with(name, GB_TEMPLATE_SNAPSHOT_PREFIX));
}

static bool list(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX sandbox = {0};
    const char *id = gb_member_text(request->query, "sandboxID");
    if (id && !gb_e2b_read(request->worker->db, request->principal.tenant_id, GB_E2B_BY_ID, id,
                           &sandbox, err))
        return err->status == GB_NOT_FOUND && gb_reply_json(request, json_array());
    json_auto_t *page = NULL, *run_id = id ? json_string(sandbox.run_id) : NULL;
    if (!find_page(request, json_string_value(run_id), &page, err))
        return false;
    const json_t *all = json_object_get(page, "snapshots");
    json_t *shown = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *one = json_array_get(all, i);
        if (is_asked_for(one) && (!id || json_equal(json_object_get(one, "run_id"), run_id)))
            json_array_append_new(shown, describe(one));
    }
    gb_reply_json(request, shown);
    if (gb_member_text(page, "next_cursor"))
        gb_reply_header(request, "X-Next-Token", gb_member_text(page, "next_cursor"));
    return true;
}

static const gb_field list_query[] = {
    {"sandboxID", GB_STRING, .optional = true},
    {"name", GB_STRING, .optional = true},
    {"limit", GB_INTEGER, .optional = true, .minimum = 1, .maximum = 1000},
    {"nextToken", GB_STRING, .optional = true},
    {0},
};

#define SCOPE .scopes = GB_SCOPE_SANDBOX_EXECUTE

const gb_route gb_e2b_routes_snapshots[] = {
    {"POST", "/sandboxes/{id}/snapshots", "e2bSnapshot", SCOPE, .body = gb_snapshot_settings_fields,
     .status = 201, .handle = create},
    {"GET", "/snapshots", "e2bListSnapshots", SCOPE, .query = list_query, .handle = list},
    {0},
};
