#include "worker/cluster/turns.h"

#include "base/clock.h"
#include "base/fd.h"
#include "ports/values.h"
#include "worker/calls/list.h"

#include <poll.h>

#define FIRST_WAIT_MS 5
#define LONGEST_WAIT_MS 200

#define TAKE_TURN                                                                                  \
    "INSERT INTO turns (run_id, lease_epoch, turn, call_id, worker_id) VALUES ($1, $2, $3, $4, "   \
    "$5) "                                                                                         \
    "ON CONFLICT (run_id, lease_epoch, turn) DO UPDATE SET call_id = $4, worker_id = $5"

static bool write_turn(const gb_run_call *call, const char *sql, gb_turn turn, gb_rows **rows,
                       gb_error *err)
{
    GB_DB_FOR(call->run.tenant_id);
    return gb_db_run(call->worker->db, sql,
                     GB_VALUES(GB_SQL_TEXT(call->run.id), GB_SQL_NUMBER(call->run.lease_epoch),
                               GB_SQL_NUMBER(turn), GB_SQL_TEXT(call->id),
                               GB_SQL_TEXT(call->worker->self.id)),
                     rows, err);
}

bool gb_shared_turn_seize(const gb_run_call *call, gb_turn turn, gb_error *err)
{
    return write_turn(call, TAKE_TURN, turn, NULL, err);
}

bool gb_shared_turn_take(gb_run_call *call, gb_turn turn, gb_error *err)
{
    for (int64_t wait_ms = FIRST_WAIT_MS;; wait_ms = GB_MIN(2 * wait_ms, LONGEST_WAIT_MS)) {
        GB_AUTO(gb_rows) *taken = NULL;
        if (!write_turn(call, TAKE_TURN " WHERE turns.call_id = $4 RETURNING 1", turn, &taken, err))
            return false;
        if (gb_rows_count(taken))
            return true;
        gb_wait_fd(gb_cancel_fd(call->caller.cancel), POLLIN, gb_now_ms() + wait_ms);
        if (!gb_run_call_check(call, err))
            return false;
    }
}

void gb_shared_turns_give(const gb_run_call *call, unsigned turns)
{
    gb_error err;
    gb_db_run(call->worker->db, "DELETE FROM turns WHERE call_id = $1 AND turn & $2 <> 0",
              GB_VALUES(GB_SQL_TEXT(call->id), GB_SQL_NUMBER(turns)), NULL, &err);
}

bool gb_shared_turns_tidy(gb_worker *worker, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(worker->db, "SELECT DISTINCT call_id FROM turns WHERE worker_id = $1",
                   GB_VALUES(GB_SQL_TEXT(worker->self.id)), &rows, err))
        return false;
    for (size_t i = 0; i < gb_rows_count(rows); i++) {
        const char *call_id = gb_rows_text(rows, i, 0);
        if (!gb_calls_contain(worker->calls, call_id) &&
            !gb_db_run(worker->db, "DELETE FROM turns WHERE call_id = $1",
                       GB_VALUES(GB_SQL_TEXT(call_id)), NULL, err))
            return false;
    }
    return true;
}
