/* What the fs operations say of files and their changes, in E2B's words. */
#ifndef GB_WORKER_FRONTS_E2B_ENTRIES_H
#define GB_WORKER_FRONTS_E2B_ENTRIES_H

#include "worker/fronts/e2b/accounts.h"

json_t *gb_e2b_entry(const json_t *accounts, const json_t *entry);

/* An open watch. It does not depend on the request that opened it, but for the actor's caller. */
typedef struct gb_e2b_watch {
    gb_fs *fs;
    size_t root_length;
    json_t *accounts; /* NULL unless its events are to have entries */
} gb_e2b_watch;

extern const gb_field gb_e2b_watch_fields[];

/* `asked` has the shape above. Once this succeeds, the caller owes gb_e2b_watch_close. */
bool gb_e2b_watch_open(gb_e2b_actor *actor, const json_t *asked, gb_e2b_watch *watch,
                       gb_error *err);

/* Waits for a change, and gives its events as an array. That is NULL once the directory is gone. */
bool gb_e2b_watch_next(gb_e2b_watch *watch, json_t **events, gb_error *err);
void gb_e2b_watch_close(gb_e2b_watch *watch, gb_status outcome);

#endif
