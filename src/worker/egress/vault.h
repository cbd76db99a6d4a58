/* The operator's secrets, read once while the worker is still root. They stay in its memory. */
#ifndef GB_WORKER_EGRESS_VAULT_H
#define GB_WORKER_EGRESS_VAULT_H

#include "config/sections/egress.h"

#include <glovebox/credentials.h>

GB_DEFINE_AUTO(gb_secret_value)

typedef struct gb_vault gb_vault;

/* `bindings` must outlive the vault. */
bool gb_vault_open(const gb_credential_bindings *bindings, gb_vault **vault, gb_error *err);
void gb_vault_free(gb_vault *vault);

/* What a tool is handed. Only http.fetch gets the vault's resolver, which gives a secret to its own
 * tenants, for its own hosts. Every other tool gets the one that refuses. */
const gb_credential_resolver *gb_vault_resolver_for(const gb_vault *vault, const char *tool);

/* What goes before a resolved secret in a request, such as "Authorization: Bearer ". For free(). */
char *gb_vault_prefix(const gb_vault *vault, const char *name);

#endif
