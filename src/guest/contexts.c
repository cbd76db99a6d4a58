#include "guest/contexts.h"

#include "base/fd.h"
#include "guest/membership.h"
#include "ports/cell.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct gb_context {
    struct gb_context *next;
    char name[GB_CONTEXT_NAME_SIZE];
    pid_t interpreter;    /* 0 once it is reaped */
    uint64_t serial;      /* of its first job, which all its processes have */
    uint64_t last_serial; /* of its latest job */
    gb_strings variables; /* that its latest job would have had as a command */
    int control;          /* the other end of its standard input */
    int output[2];        /* its stdout and stderr, while no job has them; else -1 */
    size_t control_slot, output_slots[2];
    uint32_t job;      /* or 0 between cells */
    gb_buffer request; /* that it has not taken yet */
    bool status_is_next, answered;
    uint8_t status;
} context;

typedef struct cell {
    bool restart;
    const char *name, *code;
} cell;

static cell read_cell(const char *frame)
{
    return (cell){frame[0], frame + 1, frame + 1 + strlen(frame + 1) + 1};
}

bool gb_contexts_take_cell(gb_contexts *contexts, const gb_frame *frame)
{
    if (contexts->cell.length || frame->size < 3 || frame->data[frame->size - 1] ||
        strlen(frame->data + 1) >= GB_MIN(frame->size - 2, GB_CONTEXT_NAME_SIZE))
        return false;
    gb_buffer_append(&contexts->cell, frame->data, frame->size);
    return true;
}

/* What it started may go on writing, as after any command. */
static void forget(gb_contexts *contexts, gb_streams *streams, context *gone)
{
    context **link = &contexts->first;
    while (*link != gone)
        link = &(*link)->next;
    *link = gone->next;
    for (size_t i = 0; i < GB_COUNT(gone->output); i++)
        gb_streams_discard(streams, gone->output[i]);
    gb_close(&gone->control);
    gb_strings_release(&gone->variables);
    gb_buffer_release(&gone->request);
    free(gone);
}

static bool pass_input(gb_streams *streams, uint32_t job, int control)
{
    int input = fcntl(control, F_DUPFD_CLOEXEC, 0);
    if (input >= 0)
        gb_relay_add(&streams->relay, job + STDIN_FILENO, input, GB_STREAM_SINK, job);
    return input >= 0;
}

static bool start(context *made, gb_spare *spare, gb_streams *streams, uint32_t job,
                  const gb_launch *launch, const gb_machine *machine)
{
    if (gb_spare_take(spare, launch, &made->interpreter, &made->control, made->output)) {
        made->serial = GB_SPARE_SERIAL;
        return pass_input(streams, job, made->control);
    }
    int stdio[3] = {-1, -1, -1}, ends[2] = {-1, -1};
    if (gb_streams_open_pipes(streams, job, launch->account.user, false, stdio) &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 &&
        fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 && pass_input(streams, job, ends[0]))
        made->interpreter =
            gb_launch_process(launch, (int[3]){ends[1], stdio[1], stdio[2]}, machine);
    int cause = errno;
    made->control = ends[0];
    gb_close(&ends[1]);
    for (size_t i = 0; i < GB_COUNT(stdio); i++)
        gb_close(&stdio[i]);
    errno = cause;
    return made->interpreter > 0;
}

static void add_field(gb_buffer *request, const char *text, size_t size)
{
    gb_buffer_printf(request, "%08zx", size);
    gb_buffer_append(request, text, size);
}

static bool has_entry(const gb_strings *variables, const char *entry, size_t length)
{
    for (size_t i = 0; i < variables->count; i++)
        if (strncmp(variables->items[i], entry, length) == 0)
            return true;
    return false;
}

/* Only what differs from the last job's is named, so what the code itself has set stays. */
static void add_changes(gb_buffer *request, const gb_strings *before, const gb_strings *now)
{
    for (size_t i = 0; i < before->count; i++) {
        size_t length = strcspn(before->items[i], "=");
        if (!has_entry(now, before->items[i], length + 1))
            add_field(request, before->items[i], length);
    }
    for (size_t i = 0; i < now->count; i++)
        if (!has_entry(before, now->items[i], strlen(now->items[i]) + 1))
            add_field(request, now->items[i], strlen(now->items[i]));
}

/* The request follows the job's own input. */
static bool has_request(const context *self, const gb_streams *streams)
{
    return self->request.length && !gb_relay_has(&streams->relay, self->job + STDIN_FILENO);
}

static void send_request(context *self)
{
    ssize_t sent = write(self->control, self->request.data, self->request.length);
    if (sent >= 0)
        gb_buffer_consume(&self->request, (size_t)sent);
    if (!self->request.length || (sent < 0 && errno != EAGAIN))
        gb_buffer_release(&self->request);
}

static void lend(context *self, gb_streams *streams, uint32_t job, const gb_launch *launch,
                 const char *code)
{
    if (self->last_serial)
        add_changes(&self->request, &self->variables, &launch->environment);
    add_field(&self->request, "", 0);
    add_field(&self->request, code, strlen(code));
    gb_strings_release(&self->variables);
    for (size_t i = 0; i < launch->environment.count; i++)
        gb_strings_add(&self->variables, launch->environment.items[i]);
    for (uint32_t i = 0; i < GB_COUNT(self->output); i++)
        if (self->output[i] >= 0)
            gb_relay_add(&streams->relay, job + STDOUT_FILENO + i, gb_take_fd(&self->output[i]),
                         GB_STREAM_SOURCE, job);
    self->job = job;
    self->last_serial = launch->head.serial;
    self->status_is_next = self->answered = false;
    if (has_request(self, streams))
        send_request(self);
}

pid_t gb_contexts_begin(gb_contexts *contexts, gb_streams *streams, uint32_t job,
                        const gb_launch *launch, const gb_machine *machine)
{
    cell asked = read_cell(contexts->cell.data);
    gb_link *channel = streams->relay.channel;
    size_t others = 0;
    context *found = NULL;
    for (context *each = contexts->first; each; each = each->next)
        if (strcmp(each->name, asked.name) == 0)
            found = each;
        else
            others++;
    if (found && (asked.restart || found->control < 0)) {
        kill(-found->interpreter, SIGKILL);
        gb_membership_signal(found->serial, 0, SIGKILL);
        forget(contexts, streams, GB_TAKE(found));
    }
    if (!found) {
        bool full = others >= GB_CONTEXTS_MAX;
        gb_link_put_number(channel, GB_CHANNEL_CONTEXT, job,
                           full ? GB_CONTEXT_REFUSED : GB_CONTEXT_BEGUN);
        if (full)
            return 0;
        found = gb_alloc(sizeof *found);
        *found = (context){contexts->first, .serial = launch->head.serial, .output = {-1, -1}};
        contexts->first = found;
        GB_SET_STRING(found->name, asked.name);
        if (!start(found, &contexts->spare, streams, job, launch, machine)) {
            forget(contexts, streams, found);
            return -1;
        }
    }
    lend(found, streams, job, launch, asked.code);
    return found->interpreter;
}

/* Passes on the next of the report. Returns how much was read. */
static size_t read_answer(context *self, gb_link *channel)
{
    char data[GB_CHUNK_SIZE];
    ssize_t got = self->control < 0 || self->answered ? 0 : read(self->control, data, sizeof data);
    if (got <= 0) {
        if (!self->answered && (got == 0 || errno != EAGAIN))
            gb_close(&self->control);
        return 0;
    }
    size_t size = self->status_is_next ? 0 : strnlen(data, (size_t)got);
    if (size)
        gb_link_put(channel, GB_CHANNEL_STREAM_DATA, self->job + GB_REPORT_STREAM, data, size);
    size_t status_at = self->status_is_next ? 0 : size + 1;
    self->status_is_next = size < (size_t)got;
    self->answered = status_at < (size_t)got;
    if (self->answered)
        self->status = (uint8_t)data[status_at];
    return (size_t)got;
}

static context *running(const gb_contexts *contexts, uint32_t job)
{
    context *self = job ? contexts->first : NULL;
    while (self && self->job != job)
        self = self->next;
    return self;
}

bool gb_contexts_answered(const gb_contexts *contexts, uint32_t job, uint32_t *status)
{
    const context *self = running(contexts, job);
    if (self && self->answered)
        *status = self->status;
    return self && self->answered;
}

void gb_contexts_finish(gb_contexts *contexts, gb_streams *streams, uint32_t job, bool killed)
{
    context *self = running(contexts, job);
    if (!self)
        return;
    gb_link *channel = streams->relay.channel;
    if (!self->interpreter || killed) {
        for (size_t left = GB_LAST_OUTPUT_MAX, got = 1; left && got; left -= GB_MIN(left, got))
            got = read_answer(self, channel);
        forget(contexts, streams, self);
        return;
    }
    for (uint32_t i = 0; i < GB_COUNT(self->output); i++)
        self->output[i] = gb_streams_drain(streams, job + STDOUT_FILENO + i);
    gb_link_put_number(channel, GB_CHANNEL_CONTEXT, job, GB_CONTEXT_LIVES);
    gb_buffer_release(&self->request);
    self->job = 0;
}

void gb_contexts_reap(gb_contexts *contexts, gb_streams *streams, pid_t pid)
{
    context *self = contexts->first;
    while (self && self->interpreter != pid)
        self = self->next;
    if (self && self->job)
        self->interpreter = 0;
    else if (self)
        forget(contexts, streams, self);
}

uint64_t gb_contexts_serial(const gb_contexts *contexts, uint64_t serial)
{
    for (const context *each = contexts->first; each; each = each->next)
        if (each->last_serial == serial)
            return each->serial;
    return serial;
}

void gb_contexts_watch(gb_contexts *contexts, const gb_streams *streams, gb_watches *watches)
{
    bool has_room = streams->relay.channel->out.length < GB_BACKLOG_MAX;
    for (context *each = contexts->first; each; each = each->next) {
        bool asked = each->job && !each->answered;
        each->control_slot =
            gb_watch(watches, asked ? each->control : -1,
                     (has_room ? POLLIN : 0) | (asked && has_request(each, streams) ? POLLOUT : 0));
        for (size_t i = 0; i < GB_COUNT(each->output); i++)
            each->output_slots[i] = gb_watch(watches, each->output[i], POLLIN);
    }
}

/* Output between cells belongs to no call. It is read so that its writer does not block. */
static void discard_output(int *output)
{
    char waste[GB_CHUNK_SIZE];
    ssize_t got = read(*output, waste, sizeof waste);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        gb_close(output);
}

void gb_contexts_serve(gb_contexts *contexts, gb_streams *streams, const gb_watches *watches)
{
    for (context *each = contexts->first; each; each = each->next) {
        int events = gb_watched(watches, each->control_slot);
        if (events & POLLOUT)
            send_request(each);
        if (events & ~POLLOUT)
            read_answer(each, streams->relay.channel);
        for (size_t i = 0; i < GB_COUNT(each->output); i++)
            if (gb_watched(watches, each->output_slots[i]))
                discard_output(&each->output[i]);
    }
}
