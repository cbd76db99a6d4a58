#include "worker/calls/restore.h"

#include "base/error.h"
#include "base/log.h"
#include "worker/runs/keeping.h"

#include <poll.h>
#include <string.h>

#define CLOSING_CHECK_MS 50

void gb_new_sandbox_release(gb_new_sandbox *made)
{
    free(made->note);
}

/* A run that asked for a snapshot with memory gets that or fails. One that goes on from what it has
 * kept makes do with the files. */
static gb_memory_wish wish_for(const gb_run *run, const gb_stored_snapshot *snapshot)
{
    if (!snapshot->memory || (run->saved_at_ms && run->keep == GB_KEEP_FILES))
        return GB_WITHOUT_MEMORY;
    return run->save_tried_at_ms || snapshot->kept ? GB_MEMORY_IF_POSSIBLE : GB_MEMORY_REQUIRED;
}

bool gb_run_call_start_sandbox(const gb_run_call *call, const gb_spec *spec, gb_new_sandbox *made,
                               gb_error *err)
{
    gb_worker *worker = call->worker;
    const gb_run *run = &call->run;
    gb_stored_snapshot snapshot = {0};
    made->is_restored = *run->snapshot_id;
    if (!(made->is_restored
              ? gb_snapshot_of_run(worker->db, run, &snapshot, err) &&
                    gb_snapshot_provision(worker->snapshots, &snapshot, spec,
                                          wish_for(run, &snapshot), made->executor, &made->handle,
                                          &made->info, err)
              : gb_roster_provision(worker->roster, spec, made->executor, &made->handle, err)))
        return false;
    made->note =
        gb_keep_describe_restore(worker->db, run, made->is_restored ? &made->info : NULL, call->id);
    if (made->is_restored)
        GB_LOG(GB_INFO, "snapshot.restored", GB_TEXT("tenant", run->tenant_id),
               GB_TEXT("run", run->id), GB_TEXT("snapshot", snapshot.id),
               GB_TEXT("message", made->note));
    return true;
}

gb_restoration gb_new_sandbox_restoration(const gb_new_sandbox *made, const gb_run *run)
{
    return (gb_restoration){made->is_restored && (run->saved_at_ms || !run->save_tried_at_ms),
                            made->note, *made->info.mark ? made->info.mark : NULL};
}

/* A worker that died leaves the mark behind, so it counts only while a snapshot is written. */
bool gb_run_call_await_closing(gb_run_call *call, gb_error *err)
{
    for (bool written = true; call->run.closing && written;) {
        if (!gb_snapshot_is_being_written(call->worker->db, call->run.id, &written, err) ||
            !gb_run_call_check(call, err))
            return false;
        if (written)
            poll(NULL, 0, CLOSING_CHECK_MS);
        if (!gb_run_call_refresh(call, err))
            return false;
    }
    return true;
}

void gb_run_call_report_restore(const gb_run_call *call, json_t *result)
{
    /* What a script's own call is told does not reach the model. */
    if (!call->run.has_restore_note || call->caller.script_call_id || !gb_run_call_is_awaited(call))
        return;
    GB_AUTO_FREE char *note = gb_placement_claim_note(call->worker->db, &call->run);
    if (!note)
        return;
    if (!json_object_get(result, "sandbox_events"))
        json_object_set_new(result, "sandbox_events", json_array());
    json_array_insert_new(json_object_get(result, "sandbox_events"), 0,
                          json_pack("{s:s, s:o}", "kind", gb_sandbox_event_name(GB_EVENT_RESTARTED),
                                    "message", gb_json_text(note, strlen(note))));
}
