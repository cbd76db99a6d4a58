#include "worker/calls/results.h"

#include "base/log.h"
#include "worker/calls/restore.h"

const gb_metric gb_metric_sandbox_events = {"glovebox_sandbox_events_total", GB_COUNTER,
                                            "Events of whole sandboxes that results reported.",
                                            "kind"};

const char *const gb_kill_reason_choices[] = {
    "TIMEOUT",   "MEMORY",  "OUTPUT_LIMIT",     "PIDS", "DISK",
    "CANCELLED", "EXPIRED", "SERVICE_SHUTDOWN", NULL};
static const char *const change_kinds[] = {"CREATED", "MODIFIED", "DELETED", NULL};
static const char *const event_kinds[] = {"MEMORY", "PIDS", "DISK", "RESTARTED", NULL};

static const gb_field change_fields[] = {
    {"path", .type = GB_STRING},
    {"change", GB_STRING, .choices = change_kinds},
    {"size_bytes", .type = GB_INTEGER},
    {"sha256", GB_STRING, .nullable = true,
     .about = "Null for a deletion, a huge sparse file, or a large one still being written."},
    {0},
};

static const gb_field event_fields[] = {
    {"kind", GB_STRING, .choices = event_kinds},
    {"message", .type = GB_STRING},
    {0},
};

const gb_field gb_change_field = {.type = GB_OBJECT, .members = change_fields};
const gb_field gb_sandbox_event_field = {.type = GB_OBJECT, .members = event_fields};

static json_t *describe_change(const gb_file_change *file)
{
    return json_pack("{s:o, s:s, s:I, s:s?}", "path", gb_json_name(file->path), "change",
                     gb_change_kind_name(file->change), "size_bytes", (json_int_t)file->size_bytes,
                     "sha256", *file->sha256 ? file->sha256 : NULL);
}

static json_t *report_event(const gb_run_call *call, const gb_sandbox_event *event)
{
    const char *kind = gb_sandbox_event_name(event->kind);
    if (gb_run_call_is_awaited(call)) {
        GB_LOG(GB_WARNING, "sandbox.event_reported", GB_TEXT("tenant", call->run.tenant_id),
               GB_TEXT("run", call->run.id), GB_TEXT("call", call->id), GB_TEXT("kind", kind),
               GB_TEXT("message", event->message));
        gb_metric_add(call->worker->metrics, &gb_metric_sandbox_events, kind, 1);
    }
    return json_pack("{s:s, s:s}", "kind", kind, "message", event->message);
}

void gb_report_changes(const gb_run_call *call, const gb_result *ended, json_t *result)
{
    json_t *changes = json_array(), *events = json_array();
    for (size_t i = 0; i < ended->files_changed_count; i++)
        json_array_append_new(changes, describe_change(&ended->files_changed[i]));
    for (size_t i = 0; i < ended->event_count; i++)
        json_array_append_new(events, report_event(call, &ended->events[i]));
    json_object_set_new(result, "files_changed", changes);
    json_object_set_new(result, "files_changed_truncated",
                        json_boolean(ended->files_changed_truncated));
    json_object_set_new(result, "sandbox_events", events);
    gb_run_call_report_restore(call, result);
}
