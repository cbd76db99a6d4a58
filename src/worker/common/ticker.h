/* A thread that calls a function now, and again after each interval. */
#ifndef GB_WORKER_COMMON_TICKER_H
#define GB_WORKER_COMMON_TICKER_H

#include <glovebox/error.h>

typedef struct gb_ticker gb_ticker;

bool gb_ticker_start(int64_t interval_ms, void (*tick)(void *context), void *context,
                     gb_ticker **ticker, gb_error *err);

/* Waits for a call that is under way. */
void gb_ticker_free(gb_ticker *ticker);

#endif
