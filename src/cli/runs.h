/* The API's routes for runs, as the verbs share them. */
#ifndef GB_CLI_RUNS_H
#define GB_CLI_RUNS_H

#include "cli/client.h"

/* "/v1/runs/RUN/REST", for free(). `run_id` has passed gb_is_id. */
char *gb_run_target(const char *run_id, const char *rest);

/* The target of a file in the run's workspace, for free(). `path` is any bytes. */
char *gb_run_file_target(const char *run_id, const char *path);

/* Checks an id that the user typed. */
bool gb_run_named(const char *given, char id[GB_ID_SIZE], gb_error *err);

/* If the failure means that the run or its sandbox is gone, names a command. Returns false. */
bool gb_run_advise(gb_error *err);

/* The id of a run as the server described it, checked and so safe to print. */
bool gb_run_id(const json_t *run, char id[GB_ID_SIZE], gb_error *err);

/* Posts "finish", "cancel" or the like. */
bool gb_client_act_on_run(gb_client *client, const char *run_id, const char *action, gb_error *err);

/* The same for an action that takes as long as the run's files take to store. `body` and `reply`
 * may be NULL. */
bool gb_client_await_on_run(gb_client *client, const char *run_id, const char *action,
                            const json_t *body, json_t **reply, gb_error *err);

/* Prints a reply's sandbox_events on stderr, but none of the kind `killed_by`, which may be NULL.
 */
void gb_print_sandbox_events(const json_t *result, const char *killed_by);

/* An array of all pages. `label` is KEY=VALUE or NULL. Ended runs come only `with_ended`. */
bool gb_client_list_runs(gb_client *client, bool with_ended, const char *label, json_t **runs,
                         gb_error *err);

#endif
