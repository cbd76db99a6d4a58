#include "worker/calls/ports.h"

#include "base/clock.h"
#include "base/error.h"
#include "wire/client/processes.h"
#include "wire/relay.h"
#include "worker/executors/roster.h"

#define HANGUP_GRACE_MS 10000 /* for the sandbox to take more of what a departed client sent */

static const gb_metric carried = {"glovebox_tunnel_bytes_total", GB_COUNTER,
                                  "Bytes that tunnels carried, counted as each ends.", "direction"};

typedef struct direction {
    gb_link *from, *to;
    bool ended; /* by an END frame */
    uint64_t bytes;
    size_t slot;
} direction;

bool gb_run_connect(gb_roster *roster, const gb_run *run, uint16_t port, gb_link *link,
                    gb_error *err)
{
    gb_execution *executor;
    if (!*run->sandbox.environment_id)
        return GB_FAIL(err, GB_NOT_FOUND,
                       "nothing listens on port %u, since the run has started nothing yet", port);
    return gb_roster_reach(roster, run, &executor, err) &&
           gb_port_connect(executor, &run->sandbox, port, link, err);
}

/* False at a frame that has no place here. */
static bool pass_frames(direction *way)
{
    for (gb_frame frame; gb_link_next(way->from, &frame);) {
        if (way->ended || (frame.kind != GB_WIRE_DATA && frame.kind != GB_WIRE_END))
            return false;
        way->ended = frame.kind == GB_WIRE_END;
        way->bytes += frame.size;
        gb_link_put(way->to, frame.kind, 0, frame.data, way->ended ? 0 : frame.size);
    }
    gb_link_flush(way->to);
    return !way->from->malformed;
}

static bool has_room(const direction *way)
{
    return way->to->out.length < GB_BACKLOG_MAX;
}

static void read_more(const direction *way, const gb_watches *watches)
{
    if (has_room(way) && gb_watched(watches, way->slot) & ~POLLOUT)
        gb_link_fill(way->from);
}

/* The keeper closes its link once it has delivered everything, so that is the usual end. */
static bool relay(gb_run_call *call, direction *in, direction *out, const gb_cancel *hangup,
                  gb_error *err)
{
    GB_CLEANUP(gb_watches_release) gb_watches watches = {0};
    for (int64_t deadline = GB_NEVER; gb_now_ms() < deadline;) {
        uint64_t taken = in->bytes;
        if (!pass_frames(in))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "a tunnel takes DATA frames of up to 64 KiB, and then one END");
        if (!pass_frames(out) || (out->from->ended && !out->ended))
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the connection to the sandbox was lost");
        if (out->from->ended || (in->from->ended && !in->ended && !in->to->out.length))
            return true;
        if (deadline != GB_NEVER && in->bytes > taken)
            deadline = gb_now_ms() + HANGUP_GRACE_MS;
        gb_watches_reset(&watches);
        in->slot = gb_link_watch_in(in->from, has_room(in), &watches);
        out->slot = gb_link_watch_in(out->from, has_room(out), &watches);
        size_t cancelled = gb_watch(&watches, gb_cancel_fd(call->caller.cancel), POLLIN);
        size_t gone = gb_watch(&watches, deadline == GB_NEVER ? gb_cancel_fd(hangup) : -1, POLLIN);
        gb_watch_until(&watches, deadline);
        gb_watches_wait(&watches);
        if (gb_watched(&watches, cancelled))
            return gb_run_call_check(call, err);
        if (gb_watched(&watches, gone))
            deadline = gb_now_ms() + HANGUP_GRACE_MS;
        read_more(in, &watches);
        read_more(out, &watches);
    }
    return true;
}

bool gb_tunnel_run(gb_run_call *call, gb_link *client, gb_link *sandbox, const gb_cancel *hangup,
                   gb_error *err)
{
    direction in = {.from = client, .to = sandbox}, out = {.from = sandbox, .to = client};
    bool done = relay(call, &in, &out, hangup, err) || gb_run_call_explain(call, err);
    gb_metric_add(call->worker->metrics, &carried, "in", (double)in.bytes);
    gb_metric_add(call->worker->metrics, &carried, "out", (double)out.bytes);
    return done;
}
