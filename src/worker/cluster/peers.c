#include "worker/cluster/peers.h"

#include "base/clock.h"
#include "base/log.h"
#include "worker/cluster/cancellations.h"
#include "worker/cluster/sql.h"
#include "worker/runs/leases.h"

struct gb_peers {
    gb_db *db;
    const char *id;
    const gb_leases *leases;
    gb_pending *pending;
    bool exist;
    int64_t timeout_ms;
    _Atomic int64_t beat_at, beating_since;
};

gb_peers *gb_peers_new(const gb_cluster_config *config, const gb_leases *leases,
                       gb_pending *pending)
{
    gb_peers *peers = gb_alloc(sizeof *peers);
    *peers = (gb_peers){leases->db,
                        leases->self->id,
                        leases,
                        pending,
                        config->has_executors,
                        .timeout_ms = (int64_t)config->worker_timeout_seconds * 1000};
    return peers;
}

bool gb_peers_exist(const gb_peers *peers)
{
    return peers->exist;
}

bool gb_peers_beat(gb_peers *peers, gb_error *err)
{
    if (!gb_db_run(peers->db,
                   "INSERT INTO workers VALUES ($1, " GB_SQL_NOW ") ON CONFLICT (worker_id) "
                   "DO UPDATE SET seen_at = excluded.seen_at",
                   GB_VALUES(GB_SQL_TEXT(peers->id)), NULL, err))
        return false;
    int64_t now = gb_now_ms();
    if (!peers->beat_at || now - peers->beat_at > peers->timeout_ms / 2)
        peers->beating_since = now;
    peers->beat_at = now;
    return true;
}

static bool forget(gb_peers *peers, const char *worker_id, gb_error *err)
{
    const gb_value *values = GB_VALUES(GB_SQL_TEXT(worker_id));
    return gb_db_run(peers->db, "DELETE FROM turns WHERE worker_id = $1", values, NULL, err) &&
           gb_db_run(peers->db, "DELETE FROM workers WHERE worker_id = $1", values, NULL, err);
}

/* A call that holds a turn keeps its lease, whichever worker was called last. */
static bool clear_after(gb_peers *peers, const char *dead, gb_error *err)
{
    GB_LOG(GB_WARNING, "worker.lost", GB_TEXT("worker", dead));
    return gb_leases_hand_over(peers->leases, dead, err) &&
           gb_leases_lapse_worker(peers->leases, dead, err) && forget(peers, dead, err);
}

bool gb_peers_clear_dead(gb_peers *peers, gb_error *err)
{
    /* When the database has been away everyone looks dead, so only a steady worker may judge. */
    int64_t beat_at = peers->beat_at;
    if (gb_now_ms() - beat_at > peers->timeout_ms / 2 ||
        beat_at - peers->beating_since < peers->timeout_ms / 2)
        return true;
    GB_AUTO(gb_rows) *dead = NULL;
    if (!gb_db_run(peers->db,
                   "SELECT worker_id FROM workers WHERE seen_at < "
                   "(SELECT seen_at FROM workers WHERE worker_id = $1) - $2",
                   GB_VALUES(GB_SQL_TEXT(peers->id), GB_SQL_NUMBER(peers->timeout_ms)), &dead, err))
        return false;
    for (size_t i = 0; i < gb_rows_count(dead); i++)
        if (!clear_after(peers, gb_rows_text(dead, i, 0), err))
            return false;
    return true;
}

/* The leases that a sole worker finds are those of a predecessor that did not stop cleanly. */
bool gb_peers_join(gb_peers *peers, gb_error *err)
{
    return peers->exist ? gb_peers_beat(peers, err)
                        : gb_leases_lapse_worker(peers->leases, peers->id, err);
}

bool gb_peers_leave(gb_peers *peers, gb_error *err)
{
    return peers->exist ? forget(peers, peers->id, err)
                        : gb_leases_lapse_worker(peers->leases, peers->id, err);
}

bool gb_peers_interrupt(gb_peers *peers, const gb_run *run, gb_error *err)
{
    if (peers->exist)
        return gb_cancellation_interrupt(peers->db, run, err) &&
               gb_cancellations_apply(peers->db, peers->leases->calls, peers->pending, err);
    gb_calls_interrupt(peers->leases->calls, run);
    return true;
}

bool gb_peers_cancel(gb_peers *peers, const char *subject, gb_error *err)
{
    return !peers->exist || gb_cancellation_post(peers->db, subject, err);
}
