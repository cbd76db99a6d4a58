/* What the daemons share at start-up. They are started as
 *
 *   PROGRAM [--config FILE] [--set KEY=VALUE]... [--ready-fd N] [--reload-fd N]
 *
 * and stop cleanly on SIGTERM or SIGINT. state_dir is root's, with mode 0711, and holds
 *
 *   execd/    root's, mode 0711, with the executor's socket
 *   worker/   the worker's, mode 0700, with its database and artifacts
 *   ingress/  root's, mode 0711, with the worker's socket for the ingress
 *
 * Only a worker and its ingress may be started by another user than root. Its state_dir is then
 * that user's. */
#ifndef GB_CONFIG_DAEMON_H
#define GB_CONFIG_DAEMON_H

#include "config/config.h"

#include <sys/types.h>

#define GB_EXECD_DIRECTORY "execd"
#define GB_EXECD_SOCKET "execd.sock"
#define GB_WORKER_DIRECTORY "worker"
#define GB_INGRESS_DIRECTORY "ingress"

typedef struct gb_daemon {
    gb_config *config;
    gb_strings overrides;
    int ready;   /* or -1 */
    int reloads; /* a non-blocking socket that brings the file before each SIGHUP; or -1 */
    int signals; /* a signalfd for SIGTERM, SIGINT and SIGHUP, which are blocked */
    int lock;
} gb_daemon;

/* Reads the arguments and the file, takes over the signals, ignores SIGPIPE and raises the limit on
 * open files. Call it before starting a thread. */
bool gb_daemon_start(int argc, char **argv, gb_daemon *daemon, gb_error *err);

/* All of main() for a daemon that serves each connection on a thread. It starts the daemon, calls
 * `run` and logs a failure as the event `failed`. Connections may remain then, so it exits without
 * the exit handlers, which would pull OpenSSL from under their threads. */
_Noreturn void gb_daemon_run_and_exit(int argc, char **argv, bool (*run)(gb_daemon *, gb_error *),
                                      const char *failed);

/* Makes state_dir and the daemon's directory in it, locks that against a second daemon, and gives
 * its descriptor. For the worker it also logs any gb_service_warning. */
bool gb_daemon_claim(gb_daemon *daemon, const char *name, uid_t owner, gid_t group, mode_t mode,
                     int *directory, gb_error *err);

/* Opens a directory of state_dir in which two daemons meet. The first of them makes it. */
bool gb_daemon_open_shared(const gb_daemon *daemon, const char *name, int *directory,
                           gb_error *err);

/* Tells whoever started the daemon that it serves: one byte, and then the end of the file.
 * Without --ready-fd it tells systemd, if that is listening. */
void gb_daemon_ready(gb_daemon *daemon);

/* Waits for the next of the three signals, and returns it. */
int gb_daemon_next_signal(const gb_daemon *daemon);

/* Calls `accept` whenever somebody waits at the listener, until SIGTERM or SIGINT. It pauses for a
 * moment if that returns false, for want of descriptors or threads. */
void gb_daemon_accept_until_stopped(const gb_daemon *daemon, int listener,
                                    bool (*accept)(void *context, int listener), void *context);

/* The configuration file as it was last opened for this daemon, or -1 if none has come since. */
int gb_daemon_take_config_file(const gb_daemon *daemon);

void gb_daemon_release(gb_daemon *daemon);

#endif
