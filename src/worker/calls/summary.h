/* A call of the audit trail in words, and what a run is doing now. */
#ifndef GB_WORKER_CALLS_SUMMARY_H
#define GB_WORKER_CALLS_SUMMARY_H

#include "worker/runs/run.h"

#define GB_SUMMARY_BYTES 300 /* for one line of a table */

/* The command as a shell would take it, the source, the URL or the path. It ends in an ellipsis if
 * it had more than `most` bytes. `arguments` are those that the trail keeps. */
json_t *gb_call_summary(const json_t *arguments, size_t most);

typedef struct gb_latest_command {
    char call_id[GB_ID_SIZE]; /* empty if the run's recent calls hold no command */
    bool running;
    json_t *tool, *summary; /* the caller's; NULL likewise */
} gb_latest_command;

/* The command, script or cell that is running, or else the last that was started, a process's
 * included. */
bool gb_latest_command_find(gb_db *db, const gb_run *run, gb_latest_command *command,
                            gb_error *err);

/* Stores who interrupts the command that is running, if there is one. */
bool gb_latest_command_note_interrupt(gb_db *db, const gb_run *run, const char *token_id,
                                      gb_error *err);

#endif
