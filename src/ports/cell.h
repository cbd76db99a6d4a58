/* A cell is a command that is run by a context: an interpreter that lives on in the sandbox between
 * calls. It takes its turn, and has output, limits, a grant and a bridge, as any command does. The
 * command's argv and input start the interpreter, and are used only if the context is new. */
#ifndef GB_PORTS_CELL_H
#define GB_PORTS_CELL_H

#include "base/buffer.h"

#include <glovebox/execution.h>

#define GB_CONTEXTS_MAX 16 /* that live in one sandbox */
#define GB_CONTEXT_NAME_SIZE 96
#define GB_CELL_CODE_MAX (1024 * 1024)
#define GB_CELL_REPORT_MAX (16 * 1024 * 1024) /* more counts as output past the limit */

typedef struct gb_cell {
    const char *context; /* printable ASCII */
    const char *code;
    bool restart; /* end the context first */

    /* The outcome. */
    gb_buffer report; /* what the interpreter said of results and errors, unread */
    bool began_context;
    bool context_lives; /* even after a kill reason, if an interrupt was enough */
} gb_cell;

/* As gb_execute, which it is if `cell` is NULL. Only an executor's client has contexts. */
bool gb_execute_cell(gb_execution *port, const gb_handle *handle, const gb_command *command,
                     const gb_execute_options *options, gb_cell *cell, gb_result **result,
                     gb_error *err);

#endif
