#include "worker/common/page.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "worker/common/times.h"

#include <string.h>

#define DEFAULT_LIMIT 100
#define PAGE_BYTES (256 * 1024) /* of JSON, unless the first item alone is more */
#define STEP_ROWS 200
#define STEPS_MAX GB_PAGE_INDEXES_MAX
#define OPERATORS "*" /* as a client of the database; no tenant has this name */

/* In place of the size of a row that is examined. */
#define FILTERED_OUT (-1)
#define OF_ANOTHER_TENANT (-2)

void gb_page_of_tenant(gb_page *page, const char *viewer, const char *asked)
{
    page->viewer = viewer;
    page->tenant_id = asked ? asked : viewer;
}

void gb_page_where(gb_page *page, const char *condition, const char *value)
{
    if (!value)
        return;
    if (page->count == GB_PAGE_VALUES_MAX)
        abort(); /* each list bounds its filters in its query's table */
    int before = (int)strcspn(condition, "?");
    page->values[page->count++] = GB_SQL_TEXT(value);
    gb_buffer_printf(&page->conditions, " AND %.*s$%zu%s", before, condition, page->count,
                     condition + before + 1);
}

void gb_page_use_index(gb_page *page, gb_page_index index)
{
    if (!index.choices[0])
        return;
    if (page->index_count == GB_PAGE_INDEXES_MAX)
        abort(); /* as above */
    page->indexes[page->index_count++] = index;
}

void gb_page_of_run(gb_page *page, const char *run_id)
{
    gb_page_where(page, "run_id = ?", run_id);
    gb_page_use_index(page, (gb_page_index){"run_id", .choices = {run_id}});
}

static bool read_bound(const json_t *query, const char *name, gb_page_id_at *id_at,
                       char bound[GB_ID_SIZE], gb_error *err)
{
    const char *text = gb_member_text(query, name);
    int64_t wall_ms;
    if (!text)
        return true;
    if (!gb_time_parse(text, gb_wall_ms(), &wall_ms))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "%s takes a time such as 2026-03-17T09:30:00Z, a date such as 2026-03-17, "
                       "or an age such as 90m, 2h or 7d",
                       name);
    id_at(wall_ms, bound);
    return true;
}

bool gb_page_of_times(gb_page *page, const json_t *query, gb_page_id_at *id_at, gb_error *err)
{
    return read_bound(query, "since", id_at, page->since, err) &&
           read_bound(query, "until", id_at, page->before, err);
}

typedef struct statement {
    gb_buffer sql;
    gb_value values[GB_PAGE_VALUES_MAX + STEP_ROWS + 1];
    size_t count;
} statement;

static void release_statement(statement *query)
{
    gb_buffer_release(&query->sql);
}

/* Its first values are those of the page's conditions. */
static statement new_statement(const gb_page *page)
{
    statement query = {.count = page->count};
    memcpy(query.values, page->values, page->count * sizeof(gb_value));
    return query;
}

/* Gives the number by which the SQL names the value. */
static size_t add_value(statement *query, gb_value value)
{
    query->values[query->count++] = value;
    return query->count;
}

static const char *conditions_of(const gb_page *page)
{
    return page->conditions.length ? page->conditions.data : "";
}

/* Selects as "listed" the next ids that have one choice. The inner query has a range where an
 * equality would be natural, because then only this index has the order that it asks for. A planner
 * that knows a value to be common would otherwise walk the primary key in search of it. */
static void append_range(statement *query, const gb_page *page, const gb_page_index *index,
                         const char *choice, const char *position, size_t rows)
{
    const char *names[] = {index->prefix, index->column};
    const char *values[] = {index->prefix_value, choice};
    GB_AUTO_BUFFER columns = {0};
    GB_AUTO_BUFFER bounds = {0};
    GB_AUTO_BUFFER order = {0};
    GB_AUTO_BUFFER equal = {0};
    GB_AUTO_BUFFER range = {0};
    gb_buffer_append_text(&equal, "1 = 1");
    gb_buffer_append_text(&range, "1 = 1");
    for (size_t i = 0; i < GB_COUNT(names); i++) {
        if (!values[i])
            continue;
        size_t number = add_value(query, GB_SQL_TEXT(values[i]));
        if (!columns.length)
            gb_buffer_printf(&range, " AND %s >= $%zu", names[i], number);
        gb_buffer_printf(&columns, "%s, ", names[i]);
        gb_buffer_printf(&bounds, "$%zu, ", number);
        gb_buffer_printf(&order, "%s DESC, ", names[i]);
        gb_buffer_printf(&equal, " AND %s = $%zu", names[i], number);
    }
    if (!*position && columns.length)
        gb_buffer_printf(&range, " AND (%.*s) <= (%.*s)", (int)columns.length - 2, columns.data,
                         (int)bounds.length - 2, bounds.data);
    gb_buffer_append_text(&columns, page->id);
    if (*position) {
        gb_buffer_printf(&bounds, "$%zu", add_value(query, GB_SQL_TEXT(position)));
        gb_buffer_printf(&range, " AND (%s) < (%s)", columns.data, bounds.data);
    }
    gb_buffer_printf(&order, "%s DESC", page->id);
    gb_buffer_printf(&query->sql,
                     "SELECT listed FROM (SELECT %s AS listed FROM %s WHERE %s ORDER BY %s "
                     "LIMIT $%zu) AS entries WHERE %s",
                     columns.data, index->table ? index->table : page->table, range.data,
                     order.data, add_value(query, GB_SQL_NUMBER(rows)), equal.data);
}

typedef struct progress {
    const gb_page *page;
    size_t limit;
    json_t *items;
    size_t bytes;
    char position[GB_ID_SIZE]; /* rows from here up have been dealt with; empty at the start */
    enum {
        UNDER_WAY,
        PAGE_FULL,
        LIST_ENDED,
    } state;
} progress;

/* Gives the id and the size of each of the index's next `count` rows. */
static bool examine(gb_db *db, const progress *at, const gb_page_index *index, size_t count,
                    gb_rows **rows, gb_error *err)
{
    const gb_page *page = at->page;
    GB_CLEANUP(release_statement) statement query = new_statement(page);
    size_t tenant = add_value(&query, GB_SQL_TEXT(page->tenant_id));
    gb_buffer_printf(&query.sql,
                     "SELECT listed, COALESCE((SELECT CASE WHEN tenant_id <> $%zu THEN %d WHEN "
                     "1 = 1%s THEN %s END FROM %s WHERE %s = listed), %d) FROM (",
                     tenant, OF_ANOTHER_TENANT, conditions_of(page), page->size ? page->size : "0",
                     page->table, page->id, FILTERED_OUT);
    for (size_t i = 0; i < GB_PAGE_CHOICES_MAX && (i == 0 || index->choices[i]); i++) {
        gb_buffer_append_text(&query.sql, i ? " UNION ALL " : "");
        append_range(&query, page, index, index->choices[i], at->position, count);
    }
    gb_buffer_printf(&query.sql, " ORDER BY 1 DESC LIMIT $%zu) AS examined ORDER BY 1 DESC",
                     add_value(&query, GB_SQL_NUMBER(count)));
    return gb_db_run(db, query.sql.data, query.values, rows, err);
}

/* Moves past the examined rows for which the page has room, and lists those to show in `query`. */
static void choose(progress *at, const gb_rows *examined, statement *query)
{
    size_t count = json_array_size(at->items), bytes = at->bytes;
    for (size_t row = 0; row < gb_rows_count(examined); row++) {
        const char *id = gb_rows_text(examined, row, 0);
        int64_t size = gb_rows_number(examined, row, 1);
        /* A filter has named another tenant's run or call, whose ids must not show in a cursor. */
        if (size == OF_ANOTHER_TENANT || strcmp(id, at->page->since) < 0) {
            at->state = LIST_ENDED;
            return;
        }
        if (size != FILTERED_OUT) {
            bytes += (size_t)size;
            if (count == at->limit || (count && bytes > PAGE_BYTES)) {
                at->state = PAGE_FULL;
                return;
            }
            count++;
            gb_buffer_printf(&query->sql, ", $%zu", add_value(query, GB_SQL_TEXT(id)));
        }
        GB_SET_STRING(at->position, id);
    }
}

/* `last` is the position to go back to if no more fit. */
static void show(progress *at, const gb_rows *rows, const char *last)
{
    for (size_t row = 0; row < gb_rows_count(rows); row++) {
        json_auto_t *item = at->page->describe(rows, row);
        at->bytes += json_dumpb(item, NULL, 0, JSON_COMPACT) + 1;
        if (json_array_size(at->items) && at->bytes > PAGE_BYTES) {
            at->state = PAGE_FULL;
            GB_SET_STRING(at->position, last);
            return;
        }
        json_array_append(at->items, item);
        last = gb_rows_text(rows, row, 0);
    }
}

static bool take_step(gb_db *db, progress *at, const gb_page_index *index, size_t count,
                      gb_error *err)
{
    const gb_page *page = at->page;
    const progress before = *at;
    GB_AUTO(gb_rows) *examined = NULL;
    if (!examine(db, at, index, count, &examined, err))
        return false;
    /* A row may have changed since. The CASE hides the conditions from the choice of an index. */
    GB_CLEANUP(release_statement) statement query = new_statement(page);
    gb_buffer_printf(&query.sql,
                     "SELECT %s FROM %s WHERE CASE WHEN 1 = 1%s THEN 1 END = 1 AND %s IN (''",
                     page->columns, page->table, conditions_of(page), page->id);
    choose(at, examined, &query);
    gb_buffer_printf(&query.sql, ") ORDER BY %s DESC", page->id);
    if (at->state == UNDER_WAY && gb_rows_count(examined) < count)
        at->state = LIST_ENDED;
    if (query.count == page->count)
        return true;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, query.sql.data, query.values, &rows, err))
        return false;
    show(at, rows, before.position);
    return true;
}

static bool fill(gb_db *db, void *context, gb_error *err)
{
    progress *at = context;
    const gb_page *page = at->page;
    const gb_page_index all = {"tenant_id", .choices = {page->tenant_id}};
    for (size_t step = 0; step < STEPS_MAX && at->state == UNDER_WAY; step++)
        if (!take_step(db, at, page->index_count ? &page->indexes[step % page->index_count] : &all,
                       step ? STEP_ROWS : GB_MIN(at->limit + 1, STEP_ROWS), err))
            return false;
    return true;
}

bool gb_page_fetch(gb_page *page, gb_db *db, const json_t *query, json_t **reply, gb_error *err)
{
    const char *cursor = gb_member_text(query, "cursor");
    if (cursor && !gb_is_id(cursor))
        return GB_FAIL(err, GB_BAD_REQUEST, "cursor must be the next_cursor of an earlier page");
    if (*page->before && (!cursor || strcmp(page->before, cursor) < 0))
        cursor = page->before;
    json_auto_t *items = json_array();
    progress at = {page, gb_member_number(query, "limit", DEFAULT_LIMIT), .items = items};
    GB_SET_STRING(at.position, cursor ? cursor : "");
    GB_DB_FOR(page->viewer ? page->viewer : OPERATORS);
    if (page->viewer && strcmp(page->viewer, page->tenant_id) != 0)
        at.state = LIST_ENDED;
    else if (!gb_db_browse(db, fill, &at, err))
        return false;
    *reply = json_pack("{s:O, s:s?}", page->name, items, "next_cursor",
                       at.state == LIST_ENDED ? NULL : at.position);
    return true;
}

void gb_page_release(gb_page *page)
{
    gb_buffer_release(&page->conditions);
}
