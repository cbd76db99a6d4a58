/* Live input for a streamed command. It goes straight to the keeper, from whichever worker. */
#include "base/error.h"
#include "wire/client/processes.h"
#include "worker/executors/roster.h"
#include "worker/fronts/http/route.h"

typedef struct feed {
    gb_caller caller;
    gb_process_link keeper;
} feed;

/* Input that was cut off must not pass for complete, so the keeper then cancels the command. */
static void release(void *state, gb_status outcome)
{
    (void)outcome;
    gb_process_link_release(&((feed *)state)->keeper);
    free(state);
}

static bool begin(gb_http_request *request, gb_error *err)
{
    feed *input = request->state = gb_alloc(sizeof *input);
    input->keeper = GB_NO_PROCESS_LINK;
    request->release = release;
    gb_run run;
    gb_execution *port;
    if (!gb_http_caller(request, &input->caller, err) ||
        !gb_run_find(request->worker->db, request->principal.tenant_id, input->caller.run_id, &run,
                     err) ||
        !gb_run_check_active(&run, input->caller.lease_epoch, err))
        return false;
    request->stall_timeout_ms += (int64_t)run.limits.wall_clock_seconds * 1000;
    bool has_sandbox = *run.sandbox.environment_id;
    if (has_sandbox && gb_roster_reach(request->worker->roster, &run, &port, err) &&
        gb_process_open_input(port, &run.sandbox, (gb_process_request){.kill_on_detach = true},
                              &input->keeper, err))
        return true;
    /* No command waits in a sandbox that is gone, or in one that cannot take input this way. */
    if (has_sandbox && err->status != GB_NOT_FOUND && err->status != GB_WORKSPACE_LOST &&
        err->status != GB_EXECUTION_REJECTED)
        return false;
    return GB_FAIL(err, GB_NOT_FOUND,
                   "no command of this run is waiting for input: start a streamed call with "
                   "stdin_stream, and wait for its response headers");
}

static bool receive(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    feed *input = request->state;
    return gb_process_send(&input->keeper, data, size, input->caller.cancel, err);
}

static bool finish(gb_http_request *request, gb_error *err)
{
    feed *input = request->state;
    gb_link_put(&input->keeper.link, GB_WIRE_END, 0, NULL, 0);
    return gb_process_finish_input(&input->keeper, input->caller.cancel, err) &&
           gb_reply_json(request,
                         json_pack("{s:I}", "byte_count", (json_int_t)input->keeper.byte_count));
}

static const gb_field reply_fields[] = {
    {"byte_count", GB_INTEGER, .about = "How much was passed on before the command ended."},
    {0},
};

const gb_route gb_routes_stdin[] = {
    {"PUT", "/v1/runs/{run}/stdin", "sendInput",
     "Feeds the command that was started with stdin_stream. The body's end is the input's end.",
     GB_SCOPE_SANDBOX_EXECUTE, .reply = reply_fields, .begin = begin, .receive = receive,
     .handle = finish},
    {0},
};
