#include "egress/relay.h"

#include "base/clock.h"
#include "egress/waiting.h"

#include <errno.h>
#include <sys/socket.h>

#define STEP_BYTES (32 * 1024)
#define WIDE_STEP_BYTES (512 * 1024)
#define LONG_BYTES (2 * 1024 * 1024)
#define IDLE_MS (30 * 60 * 1000)

void gb_flow_release(gb_flow *flow)
{
    if (flow->wide)
        ++*flow->wide_places;
    gb_buffer_release(&flow->held);
    gb_buffer_release(&flow->cleared);
}

static bool receive(int socket, gb_buffer *buffer, size_t size)
{
    ssize_t got = recv(socket, gb_buffer_reserve(buffer, size), size, MSG_DONTWAIT);
    if (got > 0)
        gb_buffer_commit(buffer, (size_t)got);
    return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

bool gb_receive_some(int socket, gb_buffer *buffer)
{
    return receive(socket, buffer, STEP_BYTES);
}

static bool screen_held(gb_flow *flow)
{
    gb_screening verdict = flow->sealed ? GB_SCREEN_END : GB_SCREEN_OPAQUE;
    if (flow->screen.inspect)
        verdict = flow->screen.inspect(flow->screen.context, &flow->held, &flow->cleared);
    if (verdict == GB_SCREEN_MORE || verdict == GB_SCREEN_REFUSED)
        return verdict == GB_SCREEN_MORE;
    flow->sealed = verdict == GB_SCREEN_END;
    if (!flow->sealed)
        gb_buffer_append(&flow->cleared, flow->held.data, flow->held.length);
    /* A second request gets no answer, so let the server finish and hang up. */
    flow->drained |= flow->sealed && flow->held.length > 0;
    flow->screen = (gb_screen){0};
    gb_buffer_release(&flow->held);
    return true;
}

static void widen(gb_flow *flow)
{
    int left = *flow->wide_places;
    flow->wide = left > 0 && atomic_compare_exchange_strong(flow->wide_places, &left, left - 1);
    if (flow->wide)
        setsockopt(flow->to, SOL_SOCKET, SO_SNDBUF, &(int){WIDE_STEP_BYTES}, sizeof(int));
}

static bool pull(gb_flow *flow)
{
    if (flow->screen.inspect || flow->sealed) {
        flow->drained = !gb_receive_some(flow->from, &flow->held);
        return screen_held(flow);
    }
    flow->drained = !receive(flow->from, &flow->cleared, flow->wide ? WIDE_STEP_BYTES : STEP_BYTES);
    flow->received += flow->cleared.length;
    if (flow->wide_places && !flow->wide && flow->received >= LONG_BYTES)
        widen(flow);
    return true;
}

static void push(gb_flow *flow)
{
    if (flow->finished)
        return;
    ssize_t sent = 0;
    if (flow->cleared.length)
        sent = send(flow->to, flow->cleared.data, flow->cleared.length, MSG_NOSIGNAL);
    if (sent > 0) {
        gb_buffer_consume(&flow->cleared, (size_t)sent);
        flow->delivered += (uint64_t)sent;
    }
    bool broken = sent < 0 && errno != EAGAIN && errno != EINTR;
    flow->finished = broken || (flow->drained && flow->cleared.length == 0);
    if (flow->finished)
        shutdown(flow->to, SHUT_WR);
}

/* A flow that waits to read also watches for the end of the socket that it would write to. */
static void watch(const gb_flow *flow, struct pollfd watches[2])
{
    bool writing = flow->cleared.length > 0;
    watches[0] =
        (struct pollfd){flow->finished || flow->paused || writing ? -1 : flow->from, POLLIN, 0};
    watches[1] = (struct pollfd){flow->finished ? -1 : flow->to, writing ? POLLOUT : 0, 0};
}

static bool advance(gb_flow *flow, const struct pollfd watches[2])
{
    if (watches[1].revents & (POLLHUP | POLLERR))
        flow->finished = true;
    else if (watches[0].revents && !pull(flow))
        return false;
    push(flow);
    return true;
}

/* Screens and sends what the flow came with. */
static bool start(gb_flow *flow)
{
    if (!flow->paused && !screen_held(flow))
        return false;
    push(flow);
    return true;
}

bool gb_relay(gb_flow *outward, gb_flow *inward, const gb_cancel *cancel)
{
    if (!start(outward))
        return false;
    /* Once the server has ended a plain request, nothing is left to wait for. */
    while (!inward->finished || !(outward->finished || outward->sealed || outward->paused)) {
        struct pollfd watches[5];
        watch(outward, &watches[0]);
        watch(inward, &watches[2]);
        if (!gb_poll_unless(cancel, watches, 4, gb_now_ms() + IDLE_MS))
            break;
        if (!advance(outward, &watches[0]) || !advance(inward, &watches[2]))
            return false;
        if (outward->paused && !inward->screen.inspect) {
            outward->paused = false;
            if (!start(outward))
                return false;
        }
    }
    return true;
}
