/* Contexts: interpreters that outlive the job that started them, and run later jobs' cells. All
 * that is known of them is here, so they last exactly as long as the sandbox's memory does.
 *
 * An interpreter's standard input is a socket. It first gets the job's own input, and then a
 * request for each cell: fields that each start with their size in 8 hex digits. Those are
 * NAME=value for a variable to set, NAME for one to unset, an empty field, and the code. It answers
 * with a report that holds no NUL, a NUL, and the cell's status in one byte. */
#ifndef GB_GUEST_CONTEXTS_H
#define GB_GUEST_CONTEXTS_H

#include "guest/spare.h"
#include "guest/streams.h"

typedef struct gb_contexts {
    struct gb_context *first;
    gb_buffer cell; /* the CELL frame that waits for its SPAWN */
    gb_spare spare;
} gb_contexts;

/* False for a malformed frame. */
bool gb_contexts_take_cell(gb_contexts *contexts, const gb_frame *frame);

/* Gives the waiting cell to its context, which it starts if it must. Returns the interpreter, 0 if
 * there are too many, or -1 with errno. */
pid_t gb_contexts_begin(gb_contexts *contexts, gb_streams *streams, uint32_t job,
                        const gb_launch *launch, const gb_machine *machine);

/* Whether the job is a cell that its interpreter has run to the end. */
bool gb_contexts_answered(const gb_contexts *contexts, uint32_t job, uint32_t *status);

/* For just before a job's streams are closed. It takes back those that its context keeps. */
void gb_contexts_finish(gb_contexts *contexts, gb_streams *streams, uint32_t job, bool killed);

/* A child of the guest has ended. */
void gb_contexts_reap(gb_contexts *contexts, gb_streams *streams, pid_t pid);

/* The serial of the processes that the job with this serial ran in. */
uint64_t gb_contexts_serial(const gb_contexts *contexts, uint64_t serial);

void gb_contexts_watch(gb_contexts *contexts, const gb_streams *streams, gb_watches *watches);
void gb_contexts_serve(gb_contexts *contexts, gb_streams *streams, const gb_watches *watches);

#endif
