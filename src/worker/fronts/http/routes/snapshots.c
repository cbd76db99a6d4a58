/* Taking, listing and deleting snapshots, and forking a run. */
#include "worker/operations/snapshots.h"
#include "worker/common/page.h"
#include "worker/fronts/http/route.h"
#include "worker/runs/snapshots.h"

#define SCOPES (GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_OPERATOR)

static bool create(gb_http_request *request, gb_error *err)
{
    gb_caller caller;
    json_t *created = NULL;
    if (!gb_http_caller(request, &caller, err))
        return false;
    caller.idempotency_key = gb_http_header(request, GB_IDEMPOTENCY_HEADER);
    return gb_snapshot_create(request->worker, &caller, request->body, &created, err) &&
           gb_reply_json(request, created);
}

static bool fork_run(gb_http_request *request, gb_error *err)
{
    gb_caller caller;
    json_t *reply = NULL;
    return gb_http_caller(request, &caller, err) &&
           gb_run_fork(request->worker, &caller, request->body, &reply, err) &&
           gb_reply_json(request, reply);
}

static bool show(gb_http_request *request, gb_error *err)
{
    json_t *found = NULL;
    return gb_snapshot_find_for(request->worker->db, &request->principal, request->parameters[0],
                                NULL, &found, err) &&
           gb_reply_json(request, found);
}

static bool delete (gb_http_request *request, gb_error *err)
{
    json_t *deleted = NULL;
    return gb_snapshot_remove(request->worker, &request->principal, request->parameters[0],
                              &deleted, err) &&
           gb_reply_json(request, deleted);
}

static bool list(gb_http_request *request, gb_error *err)
{
    json_t *reply = NULL;
    return gb_snapshots_list(request->worker->db, gb_principal_sees(&request->principal),
                             request->query, &reply, err) &&
           gb_reply_json(request, reply);
}

static const gb_field list_query[] = {
    {"run", GB_STRING, .about = "Only those that were taken of this run.", .optional = true},
    {"image_digest", GB_STRING, .about = "Only those that need this image.", .optional = true},
    {"tenant", GB_STRING, .optional = true},
    GB_PAGE_QUERY_FIELDS,
    {0},
};

static const gb_field list_fields[] = {
    {"snapshots", GB_ARRAY, .about = "Newest first.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = gb_snapshot_fields}},
    GB_PAGE_CURSOR_FIELD,
    {0},
};

static const gb_field fork_fields[] = {
    {"runs", GB_ARRAY, .element = &(const gb_field){.type = GB_OBJECT, .members = gb_run_fields}},
    GB_RESTORE_EVENTS_FIELD,
    {0},
};

const gb_route gb_routes_snapshots[] = {
    {"POST", "/v1/runs/{run}/snapshots", "createSnapshot",
     "Stores the run's files, and its processes if asked. The run goes on.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = GB_SNAPSHOT_CALL, .body = gb_snapshot_settings_fields,
     .status = 201, .reply = gb_snapshot_fields, .handle = create},
    {"POST", "/v1/runs/{run}/fork", "forkRun", "Makes new runs that go on from where this one is.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = GB_FORK_CALL, .body = gb_fork_settings_fields, .status = 201,
     .reply = fork_fields, .handle = fork_run},
    {"GET", "/v1/snapshots", "listSnapshots",
     "Lists the tenant's snapshots, or all of them for an operator.", SCOPES, .query = list_query,
     .reply = list_fields, .handle = list},
    {"GET", "/v1/snapshots/{snapshot}", "getSnapshot", "Shows a snapshot, by its id or name.",
     SCOPES, .reply = gb_snapshot_fields, .handle = show},
    {"DELETE", "/v1/snapshots/{snapshot}", "deleteSnapshot",
     "Deletes a snapshot. Runs that were started from it go on.", SCOPES,
     .reply = gb_snapshot_fields, .handle = delete},
    {0},
};
