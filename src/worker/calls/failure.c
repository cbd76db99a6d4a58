#include "worker/calls/failure.h"

#include "worker/egress/destinations.h"
#include "worker/egress/journal.h"

#include <string.h>

static const gb_field error_fields[] = {
    {"code", GB_STRING, .about = "The class of failure, for programs."},
    {"message", GB_STRING, .about = "What went wrong and what to do, for people."},
    {"retryable", GB_BOOLEAN, .about = "Nothing was started, and the same request may work later."},
    {"approval_id", GB_STRING, .about = "With approval_required.", .optional = true},
    {"destinations", GB_ARRAY, .about = "With approval_required: all that it would open.",
     .optional = true, .element = &gb_destination_field},
    {"egress_refused", GB_ARRAY, .about = "From http.fetch.", .optional = true,
     .element = &gb_refusal_field},
    {0},
};

const gb_field gb_failure_fields[] = {{"error", GB_OBJECT, .members = error_fields}, {0}};

const char *gb_failure_code(gb_status status)
{
    return gb_status_name(status == GB_WORKSPACE_ESCAPE ? GB_TOOL_VALIDATION : status);
}

json_t *gb_failure_json(const gb_error *err, json_t *details)
{
    bool retryable = err->status == GB_EXECUTION_UNAVAILABLE || err->status == GB_STORE_UNAVAILABLE;
    json_t *error =
        json_pack("{s:s, s:o, s:b}", "code", gb_failure_code(err->status), "message",
                  gb_json_text(err->message, strlen(err->message)), "retryable", retryable);
    if (details)
        json_object_update_missing(error, details);
    return json_pack("{s:o}", "error", error);
}
