/* Watches for clients that poll. Each is a thread of this worker, which collects events until they
 * are fetched. Safe with threads. */
#ifndef GB_WORKER_FRONTS_E2B_WATCHERS_H
#define GB_WORKER_FRONTS_E2B_WATCHERS_H

#include "worker/fronts/e2b/entries.h"

/* `asked` has the shape of gb_e2b_watch_fields. */
bool gb_e2b_watcher_create(const gb_e2b_actor *actor, const json_t *asked, char id[GB_ID_SIZE],
                           gb_error *err);

/* Gives an array of the events since the last call. With none left, it gives what ended the watch.
 */
bool gb_e2b_watcher_fetch(const char *run_id, const char *id, json_t **events, gb_error *err);
bool gb_e2b_watcher_remove(const char *run_id, const char *id, gb_error *err);

/* Removes all. */
void gb_e2b_watchers_stop(void);

#endif
