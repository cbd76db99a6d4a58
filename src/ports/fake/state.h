/* The fake's own state, shared by its files. One mutex guards all of it, and is never held across
 * a wait or a caller's callback. */
#ifndef GB_PORTS_FAKE_STATE_H
#define GB_PORTS_FAKE_STATE_H

#include "ports/adapter.h"
#include "ports/fake/store.h"

#include <glovebox/fake.h>
#include <pthread.h>

typedef struct gb_fake_sandbox {
    struct gb_fake_sandbox *next;
    gb_handle handle;
    gb_store store;
    int64_t expiry;   /* a deadline */
    gb_cancel *ended; /* fires when it is destroyed */
    int turn;         /* an eventfd that is readable while no command runs */
    size_t users;     /* the port's list, and each command in flight */
} gb_fake_sandbox;

typedef struct gb_fake {
    gb_execution port;
    pthread_mutex_t mutex;
    gb_fake_sandbox *sandboxes;
    gb_buffer scripts;  /* of pointers to gb_fake_script */
    gb_buffer commands; /* of pointers to gb_fake_command */
    gb_buffer blocks;   /* of pointers to all the memory behind those two */
    size_t recorded_bytes;
} gb_fake;

/* These need the mutex. */

/* The sandbox of a good handle. It destroys one that has expired, or that the handle lies about. */
bool gb_fake_find(gb_fake *fake, const gb_handle *handle, gb_fake_sandbox **found, gb_error *err);
void gb_fake_leave(gb_fake_sandbox *sandbox);
void gb_fake_record(gb_fake *fake, const gb_fake_command *command);
const gb_fake_script *gb_fake_script_for(const gb_fake *fake, const char *const *argv);
void gb_fake_forget_all(gb_fake *fake);

/* Methods of the port. */
bool gb_fake_execute(gb_execution *port, const gb_handle *handle, gb_call *call, gb_result *result,
                     gb_error *err);
bool gb_fake_workspace(gb_execution *port, const gb_handle *handle, gb_workspace **workspace,
                       gb_error *err);

#endif
