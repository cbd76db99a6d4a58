/* Live input for a streamed command. */
#include "worker/calls/stdin.h"
#include "base/error.h"
#include "base/fd.h"
#include "worker/cluster/cancellations.h"
#include "worker/cluster/input.h"
#include "worker/cluster/peers.h"
#include "worker/fronts/http/route.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

typedef struct feed {
    gb_calls *calls;
    gb_caller caller;
    char call_id[GB_ID_SIZE];
    int fd; /* -1 once the command has stopped reading */
    gb_input_relay relay;
    uint64_t byte_count;
} feed;

static void release(void *state, gb_status outcome)
{
    feed *input = state;
    /* Input that was cut off must not pass for complete. */
    if (outcome != GB_OK && input->fd >= 0)
        gb_calls_abandon_stdin(input->calls, input->call_id, gb_take_fd(&input->fd));
    gb_error err; /* the command then waits until its timeout */
    if (outcome != GB_OK && input->relay.open)
        gb_cancellation_post(input->relay.worker->db, input->relay.call_id, &err);
    gb_close(&input->fd);
    free(input);
}

static bool begin(gb_http_request *request, gb_error *err)
{
    GB_AUTO_FREE feed *input = gb_alloc(sizeof *input);
    gb_run run;
    if (!gb_http_caller(request, &input->caller, err) ||
        !gb_run_find(request->worker->db, request->principal.tenant_id, input->caller.run_id, &run,
                     err) ||
        !gb_run_check_active(&run, input->caller.lease_epoch, err))
        return false;
    input->calls = request->worker->calls;
    bool claimed = true;
    if (gb_peers_exist(request->worker->peers) &&
        !gb_input_claim(request->worker, &run, &input->relay, &claimed, err))
        return false;
    bool is_here = claimed && !input->relay.open;
    input->fd = is_here ? gb_calls_take_stdin(input->calls, &run, input->call_id) : -1;
    if (input->fd < 0 && !input->relay.open)
        return GB_FAIL(err, GB_NOT_FOUND,
                       "no command of this run is waiting for input: start a streamed call with "
                       "stdin_stream, and wait for its response headers");
    if (is_here)
        gb_set_nonblocking(input->fd);
    request->stall_timeout_ms += (int64_t)run.limits.wall_clock_seconds * 1000;
    request->state = GB_TAKE(input);
    request->release = release;
    return true;
}

static bool receive(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    feed *input = request->state;
    if (input->relay.open && size) {
        if (!gb_input_send(&input->relay, data, size, input->caller.cancel, err))
            return false;
        input->byte_count += input->relay.open ? size : 0;
    }
    for (size_t done = 0; done < size && input->fd >= 0;) {
        ssize_t count = write(input->fd, data + done, size - done);
        struct pollfd waits[] = {{input->fd, POLLOUT, 0},
                                 {gb_cancel_fd(input->caller.cancel), POLLIN, 0}};
        if (count >= 0) {
            done += (size_t)count;
            input->byte_count += (uint64_t)count;
        } else if (errno != EAGAIN) {
            gb_close(&input->fd); /* as in a shell, a command need not read all its input */
        } else if (poll(waits, GB_COUNT(waits), -1) > 0 && !waits[0].revents) {
            return GB_FAIL(err, GB_BAD_REQUEST, "the connection closed before the input's end");
        }
    }
    return true;
}

static bool finish(gb_http_request *request, gb_error *err)
{
    feed *input = request->state;
    if (input->relay.open && !gb_input_send(&input->relay, "", 0, input->caller.cancel, err))
        return false;
    input->relay.open = false;
    return gb_reply_json(request, json_pack("{s:I}", "byte_count", (json_int_t)input->byte_count));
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
