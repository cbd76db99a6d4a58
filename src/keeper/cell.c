#include "keeper/cell.h"

#include "wire/channel.h"
#include "wire/protocol.h"

#include <string.h>

gb_cell_state *gb_cell_state_new(const gb_order *order, gb_link *channel, uint32_t job)
{
    GB_AUTO_BUFFER frame = {0};
    gb_buffer_append(&frame, &(char){order->restart_context ? 1 : 0}, 1);
    gb_buffer_append(&frame, order->context, strlen(order->context) + 1);
    gb_buffer_append(&frame, order->code, strlen(order->code) + 1);
    gb_link_put(channel, GB_CHANNEL_CELL, job, frame.data, frame.length);
    return gb_alloc(sizeof(gb_cell_state));
}

void gb_cell_state_free(gb_cell_state *cell)
{
    if (cell)
        gb_buffer_release(&cell->report);
    free(cell);
}

bool gb_cell_take_context(gb_cell_state *cell, const gb_frame *frame)
{
    uint32_t news;
    if (!gb_frame_number(frame, &news) || news > GB_CONTEXT_LIVES || cell->refused ||
        cell->context_lives || (cell->began_context && news != GB_CONTEXT_LIVES))
        return false;
    cell->began_context |= news == GB_CONTEXT_BEGUN;
    cell->refused = news == GB_CONTEXT_REFUSED;
    cell->context_lives = news == GB_CONTEXT_LIVES;
    return true;
}

bool gb_cell_take_report(gb_cell_state *cell, const gb_frame *frame)
{
    cell->report_size = GB_MIN(cell->report_size + frame->size, GB_CELL_REPORT_MAX + 1);
    if (cell->report_size > GB_CELL_REPORT_MAX)
        return false;
    gb_buffer_append(&cell->report, frame->data, frame->size);
    return true;
}

void gb_cell_send_report(gb_cell_state *cell, gb_link *client)
{
    gb_buffer *report = &cell->report;
    for (size_t size; (size = GB_MIN(report->length, GB_CHUNK_SIZE));) {
        gb_link_put(client, GB_WIRE_REPORT, 0, report->data, size);
        gb_buffer_consume(report, size);
    }
}
