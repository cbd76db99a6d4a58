/* Live input for a streamed command. */
#include "base/error.h"
#include "base/fd.h"
#include "worker/http/route.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

typedef struct feed {
    gb_calls *calls;
    gb_caller caller;
    char call_id[GB_ID_SIZE];
    int fd; /* -1 once the command has stopped reading */
    uint64_t byte_count;
} feed;

static void release(void *state, gb_status outcome)
{
    feed *input = state;
    /* Input that was cut off must not pass for complete. */
    if (outcome != GB_OK && input->fd >= 0)
        gb_calls_abandon_stdin(input->calls, input->call_id, gb_take_fd(&input->fd));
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
    input->fd = gb_calls_take_stdin(input->calls, &run, input->call_id);
    if (input->fd < 0)
        return GB_FAIL(err, GB_NOT_FOUND,
                       "no command of this run is waiting for input: start a streamed call with "
                       "stdin_stream, and wait for its response headers");
    gb_set_nonblocking(input->fd);
    request->patience_ms += (int64_t)run.limits.wall_clock_seconds * 1000;
    request->state = GB_TAKE(input);
    request->release = release;
    return true;
}

static bool receive(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    feed *input = request->state;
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
    (void)err;
    const feed *input = request->state;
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
