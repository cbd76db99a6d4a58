/* Finding the changed files on a thread, so that hashing holds up no timer and no stream. */
#ifndef GB_KEEPER_SCANNER_H
#define GB_KEEPER_SCANNER_H

#include "base/watches.h"

#include <glovebox/workspace.h>
#include <pthread.h>

typedef struct gb_scanner {
    gb_workspace *volume;
    size_t limit;
    gb_result *result; /* borrowed while a scan runs, else NULL */
    pthread_t thread;
    int done; /* an eventfd */
    size_t slot;
    _Atomic int64_t hash_until;
    bool succeeded;
    gb_error failure;
    gb_buffer returned, taking_back; /* of pointers to results */
} gb_scanner;

/* Sets errno. */
bool gb_scanner_init(gb_scanner *scanner, gb_workspace *volume, size_t limit);

/* Starts to fill in the result's changes, when no scan runs. `result` stays set until that is over,
 * which may be at once. `succeeded` and `failure` then say how it went. */
void gb_scanner_start(gb_scanner *scanner, gb_result *result);

/* Gives the scan that runs only a moment more for large files. */
void gb_scanner_hurry(gb_scanner *scanner);

/* Takes over a result that nobody saw, so that the next scan lists its changes again. */
void gb_scanner_take_back(gb_scanner *scanner, gb_result *result);

void gb_scanner_watch(gb_scanner *scanner, gb_watches *watches);
void gb_scanner_serve(gb_scanner *scanner, const gb_watches *watches);

#endif
