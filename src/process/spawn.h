/* Starting other programs. The launcher and the executor link this; the worker must not. */
#ifndef GB_PROCESS_SPAWN_H
#define GB_PROCESS_SPAWN_H

#include <glovebox/error.h>
#include <sys/types.h>

#define GB_SPAWN_FDS_MAX 16

typedef struct gb_spawn {
    const char *const *argv;        /* argv[0] is a path, unless `program` is set */
    const char *const *environment; /* NULL for an empty one */
    const int *program;             /* an open executable */
    /* The child's descriptor n is fds[n], or /dev/null where that is -1. It has no others. */
    const int *fds;
    size_t fd_count;
    int namespaces; /* CLONE_NEW* flags */
    /* With CLONE_NEWUSER: the map for both users and groups. The child becomes its id 0. */
    const char *id_map;
    bool new_session;        /* out of reach of the terminal's signals */
    int parent_death_signal; /* sent when the calling thread ends */
} gb_spawn;

typedef struct gb_child {
    pid_t pid; /* 0 for none */
    int fd;    /* polls readable once it has exited */
} gb_child;

/* The child starts with default signal handling and nothing blocked. Safe with threads. */
bool gb_child_start(const gb_spawn *spawn, gb_child *child, gb_error *err);

void gb_child_signal(const gb_child *child, int signal);

/* Reaps the child and empties `child`. The status, which may be NULL, is its exit code or 128 + n.
 * False if it still runs at the deadline. */
bool gb_child_wait(gb_child *child, int64_t deadline, int *status);

/* SIGKILL, then gb_child_wait. True for no child. */
bool gb_child_kill(gb_child *child, int64_t deadline);

/* A descriptor of a new user namespace that holds no process. The map is for users and groups. */
bool gb_user_namespace_new(const char *id_map, int *users, gb_error *err);

/* The path of a program in the system's own directories, for free(), or NULL. The caller's PATH
 * plays no part, because these programs run as root. */
char *gb_find_program(const char *name);

/* The path of one of our own programs, which are installed side by side. For free(). */
char *gb_sibling_program(const char *name);

#endif
