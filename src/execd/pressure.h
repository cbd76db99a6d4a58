/* Sandboxes grow after they are admitted. Half of each configured minimum is a reserve for the
 * database, the artifact store and the other sandboxes. It is kept by ending the largest sandbox of
 * the tenant that holds the most. */
#ifndef GB_EXECD_PRESSURE_H
#define GB_EXECD_PRESSURE_H

#include "execd/table.h"

/* The thread that keeps the reserves until the fleet, its argument, stops. It takes the mutex. */
void *gb_pressure_watch(void *argument);

/* Ends an environment whose volume has lost writes, before anybody reads what is left. */
void gb_pressure_check_volume(gb_environment *environment);

#endif
