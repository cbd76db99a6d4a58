#include "worker/common/batches.h"

bool gb_delete_in_batches(gb_db *db, const char *sql, gb_value cutoff, const atomic_bool *stopping,
                          gb_error *err)
{
    for (bool more = true; more && !*stopping;) {
        GB_AUTO(gb_rows) *rows = NULL;
        if (!gb_db_run(db, sql, GB_VALUES(cutoff), &rows, err))
            return false;
        more = gb_rows_count(rows) > 0;
    }
    return true;
}
