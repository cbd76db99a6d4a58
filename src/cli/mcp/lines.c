#include "cli/mcp/lines.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "ports/values.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define LINE_BYTES_MAX (16 << 20)
#define READ_BYTES (64 * 1024)
#define JOBS_MAX 64
#define GRACE_MS 2000 /* for the requests in flight when the input ends */
#define GRACE_STEP_MS 20

typedef struct transport {
    gb_mcp_front *front;
    gb_buffer line;
    bool overlong; /* the rest of the line is dropped */
    gb_cancel *closing;
    pthread_mutex_t output;
    struct job *jobs[JOBS_MAX]; /* the main thread's */
} transport;

typedef struct job {
    transport *owner;
    json_t *messages;
    gb_cancel *cancel;
    pthread_t thread;
} job;

/* Pieces of PIPE_BUF never block once poll has passed, so a client that has stopped reading cannot
 * keep us from ending. */
static void write_line(transport *t, const json_t *message)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, message);
    gb_buffer_append_text(&text, "\n");
    GB_LOCKED(&t->output);
    while (text.length) {
        struct pollfd waits[] = {{STDOUT_FILENO, POLLOUT, 0},
                                 {gb_cancel_fd(t->closing), POLLIN, 0}};
        size_t size = GB_MIN(text.length, (size_t)PIPE_BUF);
        if (TEMP_FAILURE_RETRY(poll(waits, GB_COUNT(waits), -1)) < 0 || waits[1].revents ||
            !gb_write_all(STDOUT_FILENO, text.data, size))
            return;
        gb_buffer_consume(&text, size);
    }
}

static void refuse(transport *t, json_t *refusal)
{
    write_line(t, refusal);
    json_decref(refusal);
}

static void send_unless_cancelled(void *context, const json_t *message)
{
    const job *j = context;
    if (!gb_cancel_fired(j->cancel))
        write_line(j->owner, message);
}

static void *work(void *argument)
{
    job *j = argument;
    const gb_mcp_asker asker = {j->cancel, send_unless_cancelled, j};
    json_auto_t *reply = gb_mcp_front_answer(j->owner->front, &asker, j->messages);
    if (reply)
        send_unless_cancelled(j, reply);
    return NULL;
}

static void free_job(job *j)
{
    json_decref(j->messages);
    gb_cancel_free(j->cancel);
    free(j);
}

/* Frees the jobs that are over, or with `wait` all of them, and says whether any is left. */
static bool reap(transport *t, bool wait)
{
    bool busy = false;
    for (job **j = t->jobs; j < t->jobs + JOBS_MAX; j++) {
        if (*j && (wait ? pthread_join : pthread_tryjoin_np)((*j)->thread, NULL) == 0)
            free_job(GB_TAKE(*j));
        busy |= *j != NULL;
    }
    return busy;
}

static bool start_job(transport *t, json_t *messages, gb_error *err)
{
    reap(t, false);
    size_t slot = 0;
    while (slot < JOBS_MAX && t->jobs[slot])
        slot++;
    if (slot == JOBS_MAX)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "%d requests are in flight: wait for one to end", JOBS_MAX);
    job *j = gb_alloc(sizeof *j);
    *j = (job){t, .messages = json_incref(messages)};
    if (gb_cancel_new(&j->cancel, err)) {
        errno = pthread_create(&j->thread, NULL, work, j);
        if (!errno) {
            t->jobs[slot] = j;
            return true;
        }
        gb_error_set_errno(err, GB_INTERNAL, "cannot start a thread");
    }
    free_job(j);
    return false;
}

/* The job's connection to the server then closes, which is what ends its command. */
static void cancel_job(transport *t, const json_t *id)
{
    for (size_t i = 0; i < JOBS_MAX; i++)
        if (t->jobs[i] && json_equal(json_object_get(t->jobs[i]->messages, "id"), id))
            gb_cancel_fire(t->jobs[i]->cancel);
}

static void take_line(transport *t)
{
    json_auto_t *messages = NULL;
    json_t *refusal = NULL;
    gb_rpc_message message = {0};
    gb_error err;
    if (!t->line.length || strspn(t->line.data, " \t\r") == t->line.length)
        return;
    if (!gb_rpc_parse(t->line.data, t->line.length, &messages, &refusal) ||
        (json_is_object(messages) && !gb_rpc_read(messages, &message, &refusal)))
        refuse(t, refusal);
    else if (json_is_object(messages) && !message.id)
        cancel_job(t, gb_mcp_cancelled_id(&message));
    else if (!start_job(t, messages, &err))
        refuse(t, gb_rpc_error(message.id, GB_RPC_INTERNAL_ERROR, "%s", err.message));
}

static void end_line(transport *t)
{
    if (t->overlong)
        refuse(t, gb_rpc_error(NULL, GB_RPC_INVALID_REQUEST, "a message takes at most %d MiB",
                               LINE_BYTES_MAX >> 20));
    else
        take_line(t);
    t->overlong = false;
    gb_buffer_release(&t->line);
}

/* False at the end of the input. */
static bool read_input(transport *t)
{
    char data[READ_BYTES];
    ssize_t got = read(STDIN_FILENO, data, sizeof data);
    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return true;
    for (size_t at = 0, size = (size_t)GB_MAX(got, 0); at < size;) {
        const char *newline = memchr(data + at, '\n', size - at);
        size_t length = newline ? (size_t)(newline - data) - at : size - at;
        t->overlong |= t->line.length + length > LINE_BYTES_MAX;
        if (!t->overlong)
            gb_buffer_append(&t->line, data + at, length);
        if (newline)
            end_line(t);
        at += length + 1;
    }
    if (got <= 0)
        end_line(t);
    return got > 0;
}

static void serve(transport *t, int signals)
{
    struct pollfd waits[] = {
        {signals, POLLIN, 0}, {STDOUT_FILENO, 0, 0}, {STDIN_FILENO, POLLIN, 0}};
    do {
        if (TEMP_FAILURE_RETRY(poll(waits, GB_COUNT(waits), -1)) < 0 || waits[0].revents ||
            waits[1].revents)
            return;
    } while (read_input(t));
    int64_t deadline = gb_now_ms() + GRACE_MS;
    while (reap(t, false) && gb_now_ms() < deadline && poll(waits, 2, GRACE_STEP_MS) == 0)
        continue;
}

bool gb_mcp_serve_lines(gb_mcp_front *front, int signals, gb_error *err)
{
    GB_AUTO(gb_cancel) *closing = NULL;
    if (!gb_cancel_new(&closing, err))
        return false;
    transport t = {front, .closing = closing, .output = PTHREAD_MUTEX_INITIALIZER};
    serve(&t, signals);
    gb_cancel_fire(closing);
    for (size_t i = 0; i < JOBS_MAX; i++)
        if (t.jobs[i])
            gb_cancel_fire(t.jobs[i]->cancel);
    reap(&t, true);
    gb_buffer_release(&t.line);
    return true;
}
