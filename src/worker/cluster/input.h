/* A command's live input, when the request that brings it reaches another worker than the one that
 * runs the command. It then passes through the database, a few pieces at a time. */
#ifndef GB_WORKER_CLUSTER_INPUT_H
#define GB_WORKER_CLUSTER_INPUT_H

#include "worker/calls/call.h"

/* The command's side: says that the call waits for input, and feeds it what arrives. */
typedef struct gb_input_pump gb_input_pump;

bool gb_input_pump_start(gb_run_call *call, gb_input_pump **pump, gb_error *err);
void gb_input_pump_free(gb_input_pump *pump);
GB_DEFINE_AUTO(gb_input_pump)

/* The sender's side. All zero is closed. */
typedef struct gb_input_relay {
    gb_worker *worker;
    char call_id[GB_ID_SIZE];
    int64_t position;
    bool open; /* the command is another worker's, and still reads */
} gb_input_relay;

/* Only one request can claim a command's input. `claimed` says whether this one did. */
bool gb_input_claim(gb_worker *worker, const gb_run *run, gb_input_relay *relay, bool *claimed,
                    gb_error *err);

/* Waits for room, unless `cancel` fires. No bytes at all are the end of the input. No failure is
 * one to retry, since the claim is spent. */
bool gb_input_send(gb_input_relay *relay, const char *data, size_t size, gb_cancel *cancel,
                   gb_error *err);

#endif
