#include "keeper/command.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "egress/policy.h"
#include "keeper/bridge.h"
#include "keeper/gauge.h"
#include "keeper/grant.h"
#include "keeper/start.h"
#include "wire/protocol.h"
#include "wire/relay.h"
#include "workspace/volume.h"

#include <sys/socket.h>

#define TICK_MS 25

/* A fork bomb can starve the guest, so after this long the host kills the whole sandbox. */
#define KILL_PATIENCE_MS 1500

/* A dying command's last output is taken even from under a slow client, up to this much. */
#define DYING_BACKLOG_MAX (8 * 1024 * 1024)

typedef struct command {
    gb_guest *guest;
    gb_link *channel, *client;
    const gb_order *order;
    gb_result *result;
    gb_gauge gauge;
    gb_relay relay;
    gb_open_grant grant;
    gb_bridge bridge;

    int64_t deadline; /* of the timeout, and after a kill of the guest's answer */
    int64_t held_at;  /* while the timeout is stopped, else 0 */
    int64_t next_tick;
    uint64_t output;
    size_t stdin_credit;
    bool exited; /* by itself */
    bool over;
    const char *fault; /* of the guest */
} command;

static void kill_for(command *self, gb_kill_reason reason)
{
    if (!reason || self->result->killed_by || self->over)
        return;
    self->result->killed_by = reason;
    self->deadline = gb_now_ms() + KILL_PATIENCE_MS;
    self->held_at = 0;
    gb_guest_hurry(self->guest);
    gb_link_put(self->channel, GB_CHANNEL_KILL, 0, NULL, 0);
}

static void read_gauge(command *self)
{
    kill_for(self, gb_gauge_read(&self->gauge, gb_plead(GB_PLEA_USAGE, NULL)));
}

static void take_output(command *self, const gb_frame *frame)
{
    bool is_stdout = frame->kind == GB_CHANNEL_STDOUT;
    size_t size = GB_MIN(frame->size, self->order->maximum_output_bytes - self->output);
    self->output += size;
    if (size)
        gb_link_put(self->client, is_stdout ? GB_WIRE_STDOUT : GB_WIRE_STDERR, 0, frame->data,
                    size);
    if (size < frame->size) {
        gb_result *result = self->result;
        (is_stdout ? &result->standard_output : &result->standard_error)->truncated = true;
        kill_for(self, GB_KILL_OUTPUT_LIMIT);
    }
}

static bool take_exit(command *self, uint32_t code)
{
    if (self->exited || code > UINT8_MAX)
        return false;
    self->exited = true;
    self->result->exit_code = (int)code;
    read_gauge(self);
    self->over = !self->result->killed_by;
    return true;
}

static bool take_credit(command *self, uint32_t credit)
{
    self->stdin_credit += credit;
    gb_link_put_number(self->client, GB_WIRE_CREDIT, 0, credit);
    return self->stdin_credit <= GB_STDIN_WINDOW;
}

static void open_stream(command *self, uint32_t id, uint32_t service)
{
    int ends[2] = {-1, -1};
    bool opened = self->relay.count < GB_STREAMS_MAX &&
                  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) == 0 &&
                  (service == GB_SERVICE_PROXY
                       ? gb_grant_connect(&self->grant, ends[1])
                       : *self->order->bridge_socket && gb_bridge_connect(&self->bridge, &ends[1]));
    if (opened)
        gb_relay_add(&self->relay, id, gb_take_fd(&ends[0]));
    else
        gb_link_put(self->channel, GB_CHANNEL_STREAM_CLOSE, id, NULL, 0);
    gb_close(&ends[0]);
    gb_close(&ends[1]);
}

/* False for nonsense. */
static bool take_from_guest(command *self, const gb_frame *frame)
{
    uint32_t number;
    switch (frame->kind) {
    case GB_CHANNEL_STDOUT:
    case GB_CHANNEL_STDERR:
        take_output(self, frame);
        return true;
    case GB_CHANNEL_CREDIT:
        return gb_frame_number(frame, &number) && take_credit(self, number);
    case GB_CHANNEL_EXITED:
        return gb_frame_number(frame, &number) && take_exit(self, number);
    case GB_CHANNEL_OVER_PIDS:
        kill_for(self, GB_KILL_PIDS);
        return true;
    case GB_CHANNEL_OVER_MEMORY:
        kill_for(self, GB_KILL_MEMORY);
        return true;
    case GB_CHANNEL_KILLED:
        self->over = self->result->killed_by;
        return self->over;
    case GB_CHANNEL_IDLE: /* sent before it saw START or KILL */
        return true;
    case GB_CHANNEL_OPEN:
        if (!gb_frame_number(frame, &number) || number >= GB_SERVICE_COUNT)
            return false;
        open_stream(self, frame->stream, number);
        return true;
    default:
        return gb_relay_take(&self->relay, frame);
    }
}

static void take_from_client(command *self, const gb_frame *frame)
{
    if (frame->kind == GB_WIRE_DATA && frame->size <= self->stdin_credit) {
        self->stdin_credit -= frame->size;
        gb_link_put(self->channel, GB_CHANNEL_STDIN, 0, frame->data, frame->size);
    } else if (frame->kind == GB_WIRE_END) {
        gb_link_put(self->channel, GB_CHANNEL_STDIN_END, 0, NULL, 0);
    } else if (frame->kind == GB_WIRE_HOLD) {
        if (!self->held_at && !self->result->killed_by)
            self->held_at = gb_now_ms();
    } else if (frame->kind == GB_WIRE_BRIDGE) {
        self->deadline += self->held_at ? gb_now_ms() - self->held_at : 0;
        self->held_at = 0;
        gb_bridge_take_reply(&self->bridge, frame);
    } else {
        kill_for(self, GB_KILL_CANCELLED);
    }
}

static void hear_guest(command *self)
{
    for (gb_frame frame; !self->over && !self->fault && gb_link_next(self->channel, &frame);)
        if (!take_from_guest(self, &frame))
            self->fault = "broke its protocol";
    /* A guest that only asks and never reads would otherwise fill the keeper with answers. */
    if (self->channel->malformed || self->channel->out.length > 2 * GB_START_FRAME_MAX)
        self->fault = "broke its protocol";
    else if (!self->over && self->channel->ended)
        self->fault = "died";
}

static void hear_client(command *self)
{
    for (gb_frame frame; gb_link_next(self->client, &frame);)
        take_from_client(self, &frame);
    if (self->client->ended)
        kill_for(self, GB_KILL_CANCELLED);
}

static void keep_time(command *self)
{
    int64_t now = gb_now_ms();
    kill_for(self, self->guest->keeper->end_reason);
    if (now >= self->next_tick) {
        self->next_tick = now + TICK_MS;
        gb_volume_absorb(self->guest->keeper->volume);
        read_gauge(self);
        if (!self->result->killed_by)
            gb_guest_yield_if_due(self->guest);
    }
    if (self->held_at || now < self->deadline)
        return;
    if (self->result->killed_by)
        self->fault = "did not answer";
    kill_for(self, GB_KILL_TIMEOUT);
}

static void step(command *self)
{
    struct pollfd watches[3 + GB_BRIDGE_CALLERS_MAX + GB_STREAMS_MAX];
    gb_link_flush(self->channel);
    gb_link_flush(self->client);
    bool has_room =
        self->client->out.length < (self->result->killed_by ? DYING_BACKLOG_MAX : GB_BACKLOG_MAX);
    watches[0] = gb_link_watch(self->channel, has_room);
    watches[1] = gb_link_watch(self->client, true);
    watches[2] = gb_grant_watch(&self->grant);
    struct pollfd *callers = watches + 3;
    struct pollfd *streams = callers + gb_bridge_watch(&self->bridge, callers);
    size_t count = (size_t)(streams - watches) + gb_relay_watch(&self->relay, streams);
    poll(watches, count, gb_poll_timeout(self->next_tick));

    gb_relay_serve(&self->relay, streams);
    gb_bridge_serve(&self->bridge, callers);
    if (watches[2].revents)
        gb_grant_serve(&self->grant);
    if (watches[0].revents & ~POLLOUT)
        gb_link_fill(self->channel);
    hear_guest(self);
    if (watches[1].revents & ~POLLOUT)
        gb_link_fill(self->client);
    if (!self->over)
        hear_client(self);
    if (!self->over && !self->fault)
        keep_time(self);
}

/* Settles the kill reason, and halts a guest that cannot be relied on. */
static bool conclude(command *self, gb_error *err)
{
    gb_result *result = self->result;
    gb_kill_reason *reason = &result->killed_by;
    /* It had exited in time, and the news was stuck behind output that the client had not read. */
    if (*reason == GB_KILL_TIMEOUT && self->exited)
        *reason = GB_NOT_KILLED;
    /* The host's killer picks any process, gVisor's own among them, so nothing inside is sound. */
    if (self->fault || *reason == GB_KILL_MEMORY) {
        gb_kill_reason found = gb_gauge_read(&self->gauge, gb_guest_halt(self->guest));
        if (!*reason && found == GB_KILL_MEMORY)
            *reason = found;
    }
    result->cpu_ms = (self->gauge.latest.cpu_us - self->gauge.first.cpu_us) / 1000;
    result->memory_peak_bytes = self->gauge.memory_peak_bytes;
    return *reason || self->exited ||
           GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                   "the sandbox's kernel %s while the command ran. The files are kept: check them "
                   "before you repeat it",
                   self->fault);
}

bool gb_command_run(gb_guest *guest, gb_link *client, const gb_order *order, const char *directory,
                    gb_usage usage, gb_result *result, gb_error *err)
{
    const gb_spec *spec = &guest->keeper->bound.spec;
    uint64_t seconds = spec->limits.wall_clock_seconds;
    if (order->timeout_seconds)
        seconds = GB_MIN(seconds, order->timeout_seconds);
    int64_t started = gb_now_ms();
    command self = {
        .guest = guest,
        .channel = &guest->channel,
        .client = client,
        .order = order,
        .result = result,
        .gauge = gb_gauge_start(usage),
        .relay = {.channel = &guest->channel},
        .grant = {gb_egress_granted(&spec->egress, order->grant), &guest->proxy, client, false, 0},
        .bridge = {.client = client},
        .deadline = started + (int64_t)seconds * 1000,
        .next_tick = started + TICK_MS,
    };
    guest->freeze_at = GB_NEVER;
    gb_guest_hurry(guest);
    gb_put_start(self.channel, spec, order, directory, self.grant.destinations.count > 0);
    hear_client(&self); /* for whatever came together with the order */
    while (!self.over && !self.fault)
        step(&self);
    result->duration_ms = (uint64_t)(gb_now_ms() - started);

    gb_relay_clear(&self.relay);
    gb_bridge_close(&self.bridge);
    gb_grant_close(&self.grant);
    return conclude(&self, err);
}
