#include "worker/cluster/peers.h"

#include "base/clock.h"
#include "base/log.h"
#include "worker/cluster/sql.h"
#include "worker/leases.h"

static int64_t timeout_ms(const gb_worker *worker)
{
    return (int64_t)worker->config->cluster.worker_timeout_seconds * 1000;
}

bool gb_peers_beat(gb_worker *worker, gb_error *err)
{
    if (!gb_db_run(worker->db,
                   "INSERT INTO workers VALUES ($1, " GB_SQL_NOW ") ON CONFLICT (worker_id) "
                   "DO UPDATE SET seen_at = excluded.seen_at",
                   GB_VALUES(GB_SQL_TEXT(worker->id)), NULL, err))
        return false;
    int64_t now = gb_now_ms();
    if (!worker->beat_at || now - worker->beat_at > timeout_ms(worker) / 2)
        worker->beating_since = now;
    worker->beat_at = now;
    return true;
}

static bool forget(gb_worker *worker, const char *worker_id, gb_error *err)
{
    const gb_value *values = GB_VALUES(GB_SQL_TEXT(worker_id));
    return gb_db_run(worker->db, "DELETE FROM turns WHERE worker_id = $1", values, NULL, err) &&
           gb_db_run(worker->db, "DELETE FROM workers WHERE worker_id = $1", values, NULL, err);
}

/* A call that holds a turn keeps its lease, whichever worker was called last. */
static bool bury(gb_worker *worker, const char *dead, gb_error *err)
{
    GB_LOG(GB_WARNING, "worker.lost", GB_TEXT("worker", dead));
    return gb_db_run(worker->db,
                     "UPDATE runs SET worker_id = turns.worker_id FROM turns WHERE "
                     "runs.worker_id = $1 AND state = 'active' AND turns.run_id = runs.run_id AND "
                     "turns.lease_epoch = runs.lease_epoch AND turns.worker_id <> $1",
                     GB_VALUES(GB_SQL_TEXT(dead)), NULL, err) &&
           gb_leases_lapse_worker(worker, dead, err) && forget(worker, dead, err);
}

bool gb_peers_bury(gb_worker *worker, gb_error *err)
{
    /* When the database has been away everyone looks dead, so only a steady worker may judge. */
    int64_t beat_at = worker->beat_at;
    if (gb_now_ms() - beat_at > timeout_ms(worker) / 2 ||
        beat_at - worker->beating_since < timeout_ms(worker) / 2)
        return true;
    GB_AUTO(gb_rows) *dead = NULL;
    if (!gb_db_run(worker->db,
                   "SELECT worker_id FROM workers WHERE seen_at < "
                   "(SELECT seen_at FROM workers WHERE worker_id = $1) - $2",
                   GB_VALUES(GB_SQL_TEXT(worker->id), GB_SQL_NUMBER(timeout_ms(worker))), &dead,
                   err))
        return false;
    for (size_t i = 0; i < gb_rows_count(dead); i++)
        if (!bury(worker, gb_rows_text(dead, i, 0), err))
            return false;
    return true;
}

bool gb_peers_leave(gb_worker *worker, gb_error *err)
{
    return forget(worker, worker->id, err);
}
