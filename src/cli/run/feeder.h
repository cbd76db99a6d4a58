/* Sends our stdin to a run's command as it comes, from a thread and a connection of its own. */
#ifndef GB_CLI_RUN_FEEDER_H
#define GB_CLI_RUN_FEEDER_H

#include "cli/client.h"

typedef struct gb_feeder gb_feeder;

/* The command's call must have been accepted. */
bool gb_feeder_start(const gb_client *client, const char *run_id, gb_feeder **feeder,
                     gb_error *err);

/* Stops and frees it. Fails if stdin could not be passed on, in which case the feeder has killed
 * the command rather than let it take part of its input for the whole. True for NULL. */
bool gb_feeder_stop(gb_feeder *feeder, gb_error *err);

#endif
