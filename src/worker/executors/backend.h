/* What a kind of roster provides. Only this directory includes it. */
#ifndef GB_WORKER_EXECUTORS_BACKEND_H
#define GB_WORKER_EXECUTORS_BACKEND_H

#include "worker/executors/starter.h"
#include "worker/runs/run.h"

typedef struct gb_roster gb_roster;

/* Each is as in roster.h. */
typedef struct gb_roster_backend {
    bool (*refresh)(gb_roster *roster, gb_error *err);
    bool (*resolve_image)(gb_roster *roster, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                          gb_error *err);
    bool (*match_image)(gb_roster *roster, const char *reference, char name[GB_ID_SIZE],
                        gb_error *err);
    bool (*provision)(gb_roster *roster, const gb_spec *spec, const gb_starter *starter,
                      char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle, gb_error *err);
    bool (*destroy)(gb_roster *roster, const char *address, const gb_handle *handle, gb_error *err);
    bool (*reach)(gb_roster *roster, const gb_run *run, gb_execution **port, gb_error *err);
    bool (*status)(gb_roster *roster, json_t **status, gb_error *err);
    bool (*describe)(gb_roster *roster, json_t **executors, gb_error *err);
    bool (*drain)(gb_roster *roster, const char *address, bool drained, gb_error *err);
    void (*close)(gb_roster *roster);
    bool may_regain;
} gb_roster_backend;

struct gb_roster {
    const gb_config *config;
    const gb_instance *self;
    gb_db *db;
    const gb_roster_backend *backend;
    void *state; /* the backend's */
};

#endif
