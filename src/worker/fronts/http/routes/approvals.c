/* Listing and deciding approvals. No tool leads here. */
#include "worker/egress/approvals.h"
#include "worker/fronts/http/route.h"

static const gb_field query_fields[] = {
    {"state", GB_STRING, .optional = true, .choices = gb_approval_state_names},
    {"run", GB_STRING, .optional = true},
    GB_PAGE_QUERY_FIELDS,
    {0},
};

static const gb_field list_fields[] = {
    {"approvals", GB_ARRAY, .about = "Newest first.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = gb_approval_fields}},
    GB_PAGE_CURSOR_FIELD,
    {0},
};

static bool list(gb_http_request *request, gb_error *err)
{
    GB_AUTO_PAGE page =
        gb_approvals_page(&request->principal, gb_member_text(request->query, "state"));
    gb_page_of_run(&page, gb_member_text(request->query, "run"));
    json_t *reply = NULL;
    return gb_page_fetch(&page, request->worker->db, request->query, &reply, err) &&
           gb_reply_json(request, reply);
}

static bool decide(gb_http_request *request, gb_approval_state verdict, gb_error *err)
{
    json_t *approval = NULL;
    return gb_approval_decide(request->worker->db, &request->principal, request->parameters[0],
                              verdict, &approval, err) &&
           gb_reply_json(request, approval);
}

static bool approve(gb_http_request *request, gb_error *err)
{
    return decide(request, GB_APPROVAL_APPROVED, err);
}

static bool deny(gb_http_request *request, gb_error *err)
{
    return decide(request, GB_APPROVAL_DENIED, err);
}

const gb_route gb_routes_approvals[] = {
    {"GET", "/v1/approvals", "listApprovals",
     "Lists the tenant's approvals, or all of them for an operator.",
     GB_SCOPE_SANDBOX_EXECUTE | GB_SCOPE_APPROVE | GB_SCOPE_OPERATOR, .query = query_fields,
     .reply = list_fields, .handle = list},
    {"POST", "/v1/approvals/{id}/approve", "approve",
     "Lets one call reach the destinations that the approval lists.", GB_SCOPE_APPROVE,
     .reply = gb_approval_fields, .handle = approve},
    {"POST", "/v1/approvals/{id}/deny", "deny", "Refuses an approval that has not been used.",
     GB_SCOPE_APPROVE, .reply = gb_approval_fields, .handle = deny},
    {0},
};
