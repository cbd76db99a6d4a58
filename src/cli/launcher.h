/* Starts and stops the daemons of one instance, for `serve` and for a private server.
 * The daemons stop when we end, however that happens. Start them on the main thread. */
#ifndef GB_CLI_LAUNCHER_H
#define GB_CLI_LAUNCHER_H

#include "config/config.h"
#include "process/spawn.h"

/* In the order in which they start. */
typedef enum gb_role {
    GB_ROLE_EXECUTOR,
    GB_ROLE_DOOR,
    GB_ROLE_INGRESS,
    GB_ROLE_WORKER,
    GB_ROLES,
} gb_role;

typedef struct gb_launcher {
    const char *config_file;      /* or NULL */
    const char *const *overrides; /* as gb_config_load takes them */
    int log;                      /* the daemons' stdout and stderr */
    int impatience;               /* once readable, a daemon has little time left to start */
    gb_child children[GB_ROLES];
    int lifelines[GB_ROLES], reloads; /* our ends; 0 for none */
} gb_launcher;

const char *gb_role_program(gb_role role);

/* Starts one daemon and waits until it serves. The cause of a failure is in the log. */
bool gb_launcher_start_one(gb_launcher *launcher, gb_role role, gb_error *err);

/* Starts the wanted daemons, or leaves none running. */
bool gb_launcher_start_these(gb_launcher *launcher, const bool wanted[GB_ROLES], gb_error *err);

/* Whether the worker of `config` uses an executor on its own host. */
bool gb_needs_local_executor(const gb_config *config);

/* Starts a worker, and its executor if it needs one. */
bool gb_launcher_start(gb_launcher *launcher, const gb_config *config, gb_error *err);

/* Has the daemons read the configuration again. */
void gb_launcher_reload(gb_launcher *launcher);

/* Stops those that run, and fails unless each of them exits with 0. None is left either way. */
bool gb_launcher_stop(gb_launcher *launcher, gb_error *err);

#endif
