#include "worker/losses.h"

#include "base/clock.h"
#include "base/json.h"

#include <string.h>

static bool is_listed(const json_t *status, const char *environment_id)
{
    const json_t *sandboxes = json_object_get(status, "sandboxes");
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const char *id =
            gb_json_string(json_object_get(json_array_get(sandboxes, i), "environment_id"));
        if (id && strcmp(id, environment_id) == 0)
            return true;
    }
    return false;
}

bool gb_note_losses(gb_db *db, const gb_rows *placed, const json_t *status, gb_error *err)
{
    int64_t now_ms = gb_wall_ms();
    for (size_t i = 0; i < gb_rows_count(placed); i++) {
        int64_t expires_at = gb_rows_number(placed, i, GB_PLACED_EXPIRES_AT);
        if (expires_at > GB_MAX(now_ms, gb_rows_number(placed, i, GB_PLACED_CREATED_AT)) &&
            !is_listed(status, gb_rows_text(placed, i, GB_PLACED_ENVIRONMENT_ID)) &&
            !gb_db_run(db,
                       "UPDATE runs SET sandbox_expires_at = $3 "
                       "WHERE run_id = $1 AND sandbox_expires_at = $2",
                       GB_VALUES(GB_SQL_TEXT(gb_rows_text(placed, i, GB_PLACED_RUN_ID)),
                                 GB_SQL_NUMBER(expires_at), GB_SQL_NUMBER(now_ms)),
                       NULL, err))
            return false;
    }
    return true;
}
