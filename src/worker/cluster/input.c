#include "worker/cluster/input.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "ports/values.h"
#include "worker/calls/stdin.h"
#include "worker/common/ticker.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define PIECES_MAX 32
#define ASK_AGAIN_MS 25

struct gb_input_pump {
    gb_run_call *call;
    gb_ticker *ticker;
    int fd;            /* -1 until the first piece has come */
    gb_buffer pending; /* for the pipe */
    bool ended;        /* nothing more is to be fetched */
    bool unread;       /* the command has closed its end */
};

static bool fetch(gb_input_pump *pump, gb_error *err)
{
    gb_run_call *call = pump->call;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(call->worker->db,
                   "WITH taken AS (DELETE FROM input_pieces WHERE call_id = $1 "
                   "RETURNING position, base64) SELECT base64 FROM taken ORDER BY position",
                   GB_VALUES(GB_SQL_TEXT(call->id)), &rows, err))
        return false;
    if (gb_rows_count(rows) && pump->fd < 0 && !pump->unread) {
        pump->fd = gb_run_call_take_stdin(call);
        gb_set_nonblocking(pump->fd);
    }
    for (size_t i = 0; i < gb_rows_count(rows); i++) {
        const char *piece = gb_rows_text(rows, i, 0);
        pump->ended = !*piece;
        if (!gb_decode_base64(piece, strlen(piece), &pump->pending))
            return GB_FAIL(err, GB_INTERNAL, "a piece of the input is not base64");
    }
    return true;
}

/* False if the pipe stays full. */
static bool flush(gb_input_pump *pump)
{
    while (pump->pending.length && !pump->unread) {
        ssize_t count = write(pump->fd, pump->pending.data, pump->pending.length);
        if (count >= 0)
            gb_buffer_consume(&pump->pending, (size_t)count);
        else if (errno != EAGAIN)
            pump->unread = true;
        else if (!gb_wait_fd(pump->fd, POLLOUT, gb_now_ms() + ASK_AGAIN_MS))
            return false;
    }
    gb_buffer_release(&pump->pending);
    if (pump->ended)
        gb_close(&pump->fd);
    return true;
}

static void pump_once(void *context)
{
    gb_input_pump *pump = context;
    gb_run_call *call = pump->call;
    bool taken_here = pump->fd < 0 && !pump->unread && !gb_run_call_awaits_stdin(call);
    if (taken_here || !flush(pump) || pump->ended)
        return;
    gb_error err;
    if (fetch(pump, &err)) {
        flush(pump);
        return;
    }
    /* Pieces may have been deleted and never seen, and input with a gap must not be used. */
    GB_LOG(GB_ERROR, "input.lost", GB_TEXT("call", call->id), GB_TEXT("message", err.message));
    if (pump->fd >= 0)
        gb_run_call_offer_stdin(call, gb_take_fd(&pump->fd));
    gb_calls_cancel_one(call->worker->calls, call->id);
    pump->ended = pump->unread = true;
}

bool gb_input_pump_start(gb_run_call *call, gb_input_pump **pump, gb_error *err)
{
    GB_AUTO(gb_input_pump) *made = gb_alloc(sizeof *made);
    *made = (gb_input_pump){call, .fd = -1};
    if (!gb_db_run(call->worker->db,
                   "UPDATE turns SET awaits_input = 1 WHERE call_id = $1 AND turn = $2",
                   GB_VALUES(GB_SQL_TEXT(call->id), GB_SQL_NUMBER(GB_TURN_COMMAND)), NULL, err) ||
        !gb_ticker_start(ASK_AGAIN_MS, pump_once, made, &made->ticker, err))
        return false;
    *pump = GB_TAKE(made);
    return true;
}

void gb_input_pump_free(gb_input_pump *pump)
{
    if (!pump)
        return;
    gb_ticker_free(pump->ticker);
    gb_close(&pump->fd);
    gb_buffer_release(&pump->pending);
    free(pump);
}

bool gb_input_claim(gb_worker *worker, const gb_run *run, gb_input_relay *relay, bool *claimed,
                    gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(worker->db,
                   "UPDATE turns SET awaits_input = 0 WHERE run_id = $1 AND lease_epoch = $2 AND "
                   "awaits_input = 1 RETURNING call_id, worker_id",
                   GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->lease_epoch)), &rows, err))
        return false;
    *claimed = gb_rows_count(rows) > 0;
    if (*claimed) {
        *relay = (gb_input_relay){worker,
                                  .open = strcmp(gb_rows_text(rows, 0, 1), worker->self.id) != 0};
        GB_SET_STRING(relay->call_id, gb_rows_text(rows, 0, 0));
    }
    return true;
}

bool gb_input_send(gb_input_relay *relay, const char *data, size_t size, gb_cancel *cancel,
                   gb_error *err)
{
    GB_AUTO_BUFFER piece = {0};
    gb_append_base64(&piece, data, size);
    for (;;) {
        GB_AUTO(gb_rows) *rows = NULL;
        if (!gb_db_run(relay->worker->db,
                       "WITH held AS (SELECT call_id, turn FROM turns WHERE call_id = $1 AND "
                       "turn = $2 FOR KEY SHARE), sent AS (INSERT INTO input_pieces "
                       "SELECT call_id, turn, $3, $4 FROM held WHERE (SELECT COUNT(*) FROM "
                       "input_pieces WHERE call_id = $1) < $5 RETURNING 1) "
                       "SELECT (SELECT COUNT(*) FROM held), (SELECT COUNT(*) FROM sent)",
                       GB_VALUES(GB_SQL_TEXT(relay->call_id), GB_SQL_NUMBER(GB_TURN_COMMAND),
                                 GB_SQL_NUMBER(relay->position),
                                 GB_SQL_TEXT(size ? piece.data : ""), GB_SQL_NUMBER(PIECES_MAX)),
                       &rows, err))
            return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                           "the input broke off (%s): the command's result says whether it had "
                           "it all, or was cancelled",
                           err->message);
        relay->open = gb_rows_number(rows, 0, 0);
        relay->position += gb_rows_number(rows, 0, 1);
        if (!relay->open || gb_rows_number(rows, 0, 1))
            return true;
        if (gb_wait_fd(gb_cancel_fd(cancel), POLLIN, gb_now_ms() + ASK_AGAIN_MS))
            return GB_FAIL(err, GB_BAD_REQUEST, "the connection closed before the input's end");
    }
}
