#include "worker/common/page.h"

#include "base/error.h"
#include "base/id.h"

#include <string.h>

#define DEFAULT_LIMIT 100

void gb_page_where(gb_page *page, const char *condition, const char *value)
{
    if (!value)
        return;
    if (page->count + 2 >= GB_PAGE_VALUES_MAX)
        abort(); /* each list bounds its filters in its query's table */
    int before = (int)strcspn(condition, "?");
    page->values[page->count++] = GB_SQL_TEXT(value);
    gb_buffer_printf(&page->conditions, " AND %.*s$%zu%s", before, condition, page->count,
                     condition + before + 1);
}

bool gb_page_fetch(gb_page *page, gb_db *db, const json_t *query, json_t **reply, gb_error *err)
{
    const char *cursor = gb_member_text(query, "cursor");
    if (cursor && !gb_is_id(cursor))
        return GB_FAIL(err, GB_BAD_REQUEST, "cursor must be the next_cursor of an earlier page");
    GB_AUTO_FREE char *older = gb_format("%s < ?", page->id);
    gb_page_where(page, older, cursor);
    size_t limit = gb_member_number(query, "limit", DEFAULT_LIMIT);
    page->values[page->count] = GB_SQL_NUMBER(limit + 1);
    GB_AUTO_FREE char *sql =
        gb_format("%s WHERE 1 = 1%s ORDER BY %s DESC LIMIT $%zu", page->select,
                  page->conditions.length ? page->conditions.data : "", page->id, page->count + 1);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, sql, page->values, &rows, err))
        return false;
    json_t *items = json_array();
    for (size_t i = 0; i < GB_MIN(limit, gb_rows_count(rows)); i++)
        json_array_append_new(items, page->describe(rows, i));
    *reply = json_pack("{s:o, s:s?}", page->name, items, "next_cursor",
                       gb_rows_count(rows) > limit ? gb_rows_text(rows, limit - 1, 0) : NULL);
    return true;
}

void gb_page_release(gb_page *page)
{
    gb_buffer_release(&page->conditions);
}
