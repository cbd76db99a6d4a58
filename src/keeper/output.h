/* What a process has written, with stdout and stderr in the order in which they came. A cursor
 * counts the bytes of both from the process's start. All zero is empty. */
#ifndef GB_KEEPER_OUTPUT_H
#define GB_KEEPER_OUTPUT_H

#include "wire/link.h"

#include <glovebox/execution.h>

typedef struct gb_output_log {
    gb_buffer bytes;
    gb_buffer runs; /* the stream and the length of each stretch of them */
    uint64_t start; /* the cursor of the first byte that is kept */
} gb_output_log;

void gb_output_append(gb_output_log *log, gb_stream stream, const char *data, size_t size);
uint64_t gb_output_end(const gb_output_log *log);

/* The memory that it takes. Streams that alternate byte by byte take more than their length. */
size_t gb_output_weight(const gb_output_log *log);

/* Drops the oldest bytes until it weighs at most `weight`, but none from `held` on. */
void gb_output_trim(gb_output_log *log, size_t weight, uint64_t held);

/* Moves `end` back, no further than `from`, if it would cut a character of UTF-8. */
uint64_t gb_output_whole_end(const gb_output_log *log, uint64_t from, uint64_t end);

/* Queues the bytes between two cursors as STDOUT and STDERR frames. */
void gb_output_send(const gb_output_log *log, uint64_t from, uint64_t end, gb_link *link);

void gb_output_release(gb_output_log *log);

#endif
