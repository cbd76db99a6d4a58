#include "worker/runs/short_ids.h"

#include "base/error.h"

#include <string.h>

#define WHOLE_LENGTH 36
#define INDEXED_ENDING 4 /* the characters from the 33rd on */

static const struct {
    const char *noun;
    const char *visible; /* SQL */
    size_t shortest;
} kinds[] = {
    [GB_ID_OF_RUN] = {"run", "1 = 1", INDEXED_ENDING},
    [GB_ID_OF_APPROVAL] = {"approval", "1 = 1", INDEXED_ENDING},
    [GB_ID_OF_ARTIFACT] = {"artifact", "state = 'stored'", INDEXED_ENDING},
    /* More, so that a deleted name such as 2024 cannot come to mean another snapshot. */
    [GB_ID_OF_SNAPSHOT] = {"snapshot", "state = 'stored'", 8},
};

/* The CASEs keep the other conditions from deciding which index is used. */
static bool find(gb_db *db, const char *tenant_id, gb_id_kind kind, const char *given,
                 gb_rows **rows, gb_error *err)
{
    const char *noun = kinds[kind].noun;
    GB_AUTO_FREE char *id = gb_format("%s_id", noun);
    GB_AUTO_FREE char *sql = gb_format(
        "SELECT found FROM (SELECT %s AS found FROM %ss WHERE %s AND %s >= $2 AND %s < $2 || 'g' "
        "AND CASE WHEN %s LIKE $2 || '%%' AND %s THEN 1 END = 1 LIMIT 2) AS starting UNION "
        "SELECT found FROM (SELECT %s AS found FROM %ss WHERE substr(%s, 33) = $3 AND CASE WHEN "
        "%s LIKE '%%' || $2 AND %s AND tenant_id = COALESCE($1, tenant_id) THEN 1 END = 1 LIMIT 2) "
        "AS ending",
        id, noun, tenant_id ? "tenant_id = $1" : "1 = 1", id, id, id, kinds[kind].visible, id, noun,
        id, id, kinds[kind].visible);
    return gb_db_run(db, sql,
                     GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(given),
                               GB_SQL_TEXT(given + strlen(given) - INDEXED_ENDING)),
                     rows, err);
}

bool gb_short_id_complete(gb_db *db, const char *tenant_id, gb_id_kind kind, const char *given,
                          char whole[GB_ID_SIZE], gb_error *err)
{
    size_t length = strspn(given, "0123456789abcdef-");
    *whole = '\0';
    if (given[length] || length < kinds[kind].shortest || length >= WHOLE_LENGTH)
        return true;
    GB_DB_FOR(tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    GB_AUTO(gb_rows) *named = NULL;
    if (!find(db, tenant_id, kind, given, &rows, err))
        return false;
    if (kind == GB_ID_OF_SNAPSHOT && gb_rows_count(rows) &&
        !gb_db_run(
            db, "SELECT 1 FROM snapshots WHERE name = $2 AND tenant_id = COALESCE($1, tenant_id)",
            GB_VALUES(GB_SQL_TEXT(tenant_id), GB_SQL_TEXT(given)), &named, err))
        return false;
    if (gb_rows_count(rows) == 0 || (named && gb_rows_count(named)))
        return true;
    if (gb_rows_count(rows) > 1)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "the ids of several %ss start or end with %s: give more of the id",
                       kinds[kind].noun, given);
    return gb_set_string(whole, GB_ID_SIZE, gb_rows_text(rows, 0, 0));
}
