/* A real worker inside a target, on SQLite and the fake mechanism. It can open no socket, and its
 * caller lacks the scope to fetch, so no input reaches beyond the process. */
#ifndef GB_TESTS_FUZZ_SUPPORT_WORKER_H
#define GB_TESTS_FUZZ_SUPPORT_WORKER_H

#include "worker/calls/call.h"

#define BRIDGE_CALLS_MAX 2

typedef struct stage {
    gb_worker *worker;
    gb_caller caller; /* on an active run, whose workspace holds a.txt */
} stage;

/* Inputs share one, and it is made anew before what they leave behind slows them down. */
const stage *the_stage(void);

/* Appends the bytes, with `value` in place of each `marker`, for what no input could guess. */
void fill_in(const void *data, size_t size, const char *marker, const char *value, gb_buffer *text);

/* The same for $RUN and $ARTIFACT. */
void fill_in_ids(const uint8_t *data, size_t size, gb_buffer *text);

/* Requires that the value, as JSON text, can be read back. */
void check_json(const json_t *value);

/* Requires the documented shape of an error, and a class that the caller's input can explain. */
void check_failure(json_t *failure);

#endif
