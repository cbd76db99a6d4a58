/* Credentials: a tool gets a secret from a resolver while it runs, and a model only ever sees the
 * secret's name. Both live on the worker's side, and never in the executor or a sandbox. */
#ifndef GLOVEBOX_CREDENTIALS_H
#define GLOVEBOX_CREDENTIALS_H

#include <glovebox/error.h>

#define GB_REDACTED "[redacted]"

/* Not a security boundary, but hard to leak by accident: the type is opaque, and a pointer to it
 * that is printed, logged or serialised as a string reads as GB_REDACTED. */
typedef struct gb_secret_value gb_secret_value;

GB_API gb_secret_value *gb_secret_value_new(const char *text);
GB_API const char *gb_secret_value_reveal(const gb_secret_value *secret);

/* Wipes the memory first. */
GB_API void gb_secret_value_free(gb_secret_value *secret);

/* Which secret is wanted, for whom, and where it would be sent. */
typedef struct gb_credential_ref {
    size_t size;
    const char *name;
    const char *tenant_id;
    const char *host;
} gb_credential_ref;

/* Fill one in to bring a broker of your own. With no `resolve`, it refuses everything. */
typedef struct gb_credential_resolver {
    size_t size;
    void *context;
    bool (*resolve)(void *context, const gb_credential_ref *reference, gb_secret_value **secret,
                    gb_error *err);
} gb_credential_resolver;

/* Fails with GB_CREDENTIAL_UNAVAILABLE. */
GB_API bool gb_credential_resolve(const gb_credential_resolver *resolver,
                                  const gb_credential_ref *reference, gb_secret_value **secret,
                                  gb_error *err);

/* The resolver for a tool whose work happens in a sandbox. It refuses every reference. */
GB_API const gb_credential_resolver *gb_sandbox_credential_resolver(void);

#endif
