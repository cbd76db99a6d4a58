#include "base/clock.h"
#include "worker/sweep.h"

/* Each row lasts as long as its sandbox can. */
static bool run(gb_worker *worker, gb_error *err)
{
    const gb_value *now = GB_VALUES(GB_SQL_NUMBER(gb_wall_ms()));
    return gb_db_run(worker->db, "DELETE FROM broker_grants WHERE expires_at < $1", now, NULL,
                     err) &&
           gb_db_run(worker->db, "DELETE FROM broker_authorities WHERE expires_at < $1", now, NULL,
                     err);
}

const gb_sweep gb_sweep_broker = {"broker", 600 * 1000, run, GB_EVERYWHERE};
