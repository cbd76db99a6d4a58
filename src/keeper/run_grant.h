/* The grant that a whole run holds. Its commands share it, and it stays open between them, so what
 * they leave in the background keeps its connections. To the follower and the broker it looks like
 * a process that lasts as long as the sandbox. It has no job, and is in no table. */
#ifndef GB_KEEPER_RUN_GRANT_H
#define GB_KEEPER_RUN_GRANT_H

#include "keeper/process.h"

/* Opens `*held` if it is NULL, and moves the command's grant to it. Its decisions are that
 * command's from now on. */
void gb_run_grant_share(gb_process **held, gb_grants *grants, const gb_order *order,
                        gb_process *command);

/* The rest do nothing for NULL. Once the sandbox has `ended`, serving closes the grant. */
void gb_run_grant_serve(gb_process *held, gb_grants *grants, bool ended);
void gb_run_grant_watch(const gb_process *held, gb_watches *watches);
void gb_run_grant_free(gb_process *held);

#endif
