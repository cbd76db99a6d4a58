/* The sandbox's accounts. Clients name files from a user's home, and are told owners by name, so
 * /etc/passwd and /etc/group are kept with the sandbox, and read again when they lack something. */
#ifndef GB_WORKER_FRONTS_E2B_ACCOUNTS_H
#define GB_WORKER_FRONTS_E2B_ACCOUNTS_H

#include "worker/fronts/e2b/access.h"
#include "worker/operations/fs.h"

/* Whom a request acts as inside its sandbox. Start it as all zero. */
typedef struct gb_e2b_actor {
    gb_http_request *request;
    gb_caller caller;
    char *user, *home;
    bool has_reread;
} gb_e2b_actor;

#define GB_AUTO_E2B_ACTOR GB_CLEANUP(gb_e2b_actor_release) gb_e2b_actor

/* Takes the user from the query or from Authorization, or else the sandbox's usual one. */
bool gb_e2b_actor_open(gb_http_request *request, gb_e2b_actor *actor, gb_error *err);
void gb_e2b_actor_release(gb_e2b_actor *actor);

/* A client's path as an absolute one, for free(). An empty or NULL one is the working directory. */
char *gb_e2b_actor_path(const gb_e2b_actor *actor, const char *path);

/* As gb_fs_open, and the same with gb_fs_result. The paths are from the function above. Clients
 * expect root's access, whoever is to own what they write. `result` may be NULL. */
bool gb_e2b_fs_open(const gb_e2b_actor *actor, gb_fs_arguments arguments, gb_fs **fs,
                    gb_error *err);
bool gb_e2b_fs(const gb_e2b_actor *actor, gb_fs_arguments arguments, json_t **result,
               gb_error *err);

/* Fails unless there is a directory at such a path, or a link to one. */
bool gb_e2b_check_directory(const gb_e2b_actor *actor, const char *path, gb_error *err);

/* Sees to it, at most once, that the accounts name the owners of an entry of the fs operations. */
void gb_e2b_learn_owners(gb_e2b_actor *actor, const json_t *entry);

/* The name of an entry's "uid" or "gid", or else the number, as a new string. */
json_t *gb_e2b_owner_name(const json_t *accounts, const json_t *entry, const char *which);

#endif
