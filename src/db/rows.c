/* The rows of a result, copied out so that the connection is free again at once. */
#include "base/buffer.h"
#include "db/driver.h"

#include <string.h>

#define NULL_CELL SIZE_MAX

struct gb_rows {
    gb_buffer text;    /* every cell, with its NUL */
    gb_buffer offsets; /* a size_t into `text` for each cell, or NULL_CELL */
    size_t columns;
};

gb_rows *gb_rows_new(void)
{
    return gb_alloc(sizeof(gb_rows));
}

void gb_rows_add(gb_rows *rows, size_t columns, const char *text)
{
    size_t offset = text ? rows->text.length : NULL_CELL;
    rows->columns = columns;
    gb_buffer_append(&rows->offsets, &offset, sizeof offset);
    if (text)
        gb_buffer_append(&rows->text, text, strlen(text) + 1);
}

size_t gb_rows_count(const gb_rows *rows)
{
    return rows->columns ? rows->offsets.length / sizeof(size_t) / rows->columns : 0;
}

const char *gb_rows_text(const gb_rows *rows, size_t row, size_t column)
{
    if (row >= gb_rows_count(rows) || column >= rows->columns)
        return NULL;
    size_t offset;
    memcpy(&offset, rows->offsets.data + (row * rows->columns + column) * sizeof offset,
           sizeof offset);
    return offset == NULL_CELL ? NULL : rows->text.data + offset;
}

int64_t gb_rows_number(const gb_rows *rows, size_t row, size_t column)
{
    const char *text = gb_rows_text(rows, row, column);
    return text ? strtoll(text, NULL, 10) : 0;
}

void gb_rows_free(gb_rows *rows)
{
    if (!rows)
        return;
    gb_buffer_release(&rows->text);
    gb_buffer_release(&rows->offsets);
    free(rows);
}
