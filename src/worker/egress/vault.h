/* The operator's secrets. They stay in the worker's memory. Safe with threads. */
#ifndef GB_WORKER_EGRESS_VAULT_H
#define GB_WORKER_EGRESS_VAULT_H

#include "config/sections/egress.h"

#include <glovebox/credentials.h>

GB_DEFINE_AUTO(gb_secret_value)

typedef struct gb_vault gb_vault;

/* The first two read the files. A reload keeps an entry whose file is bad, and names the first. */
bool gb_vault_open(const gb_credential_bindings *bindings, gb_vault **vault, gb_error *err);
bool gb_vault_reload(gb_vault *vault, const gb_credential_bindings *bindings, gb_error *err);
void gb_vault_free(gb_vault *vault);

/* A copy of one entry, as it was at one moment. All zero is none. */
typedef struct gb_credential {
    char name[GB_ID_SIZE];
    char *prefix; /* what goes before the secret in a request, such as "Authorization: Bearer " */
    gb_secret_value *secret;
    gb_strings tenants, hosts, methods, paths;
    bool sandbox;
} gb_credential;

#define GB_AUTO_CREDENTIAL GB_CLEANUP(gb_credential_release) gb_credential

/* Appends the names of the tenant's. */
void gb_vault_names(gb_vault *vault, const char *tenant_id, gb_strings *names);

/* GB_CREDENTIAL_UNAVAILABLE unless it is the tenant's. */
bool gb_vault_find(gb_vault *vault, const char *tenant_id, const char *name,
                   gb_credential *credential, gb_error *err);
void gb_credential_release(gb_credential *credential);

bool gb_credential_is_for(const gb_credential *credential, const char *host);

/* Whether a request is within its methods and paths. `path` is from gb_request_path. */
bool gb_credential_covers(const gb_credential *credential, const char *method, const char *path);

#endif
