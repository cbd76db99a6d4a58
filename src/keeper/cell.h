/* What the keeper knows of a command that is a cell (ports/cell.h). The guest keeps the contexts.
 */
#ifndef GB_KEEPER_CELL_H
#define GB_KEEPER_CELL_H

#include "wire/codec.h"
#include "wire/link.h"

/* A cell is interrupted so often before it is killed, since one signal may end only a child. */
#define GB_INTERRUPTS_MAX 3
#define GB_INTERRUPT_INTERVAL_MS 1000

typedef struct gb_cell_state {
    bool began_context, context_lives;
    bool refused; /* there are too many contexts */
    gb_kill_reason interrupted_for;
    int interrupts;
    gb_buffer report; /* that its client has not been sent */
    size_t report_size;
} gb_cell_state;

/* Queues the order's cell for the guest, ahead of its SPAWN. */
gb_cell_state *gb_cell_state_new(const gb_order *order, gb_link *channel, uint32_t job);
void gb_cell_state_free(gb_cell_state *cell);

/* Takes CONTEXT. False for nonsense. */
bool gb_cell_take_context(gb_cell_state *cell, const gb_frame *frame);

/* False, and the bytes are dropped, once the report has passed its limit. */
bool gb_cell_take_report(gb_cell_state *cell, const gb_frame *frame);
void gb_cell_send_report(gb_cell_state *cell, gb_link *client);

#endif
