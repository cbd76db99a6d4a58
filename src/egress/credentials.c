#include <glovebox/credentials.h>

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

struct gb_secret_value {
    char marker[sizeof GB_REDACTED];
    char *text;
};

gb_secret_value *gb_secret_value_new(const char *text)
{
    gb_secret_value *secret = gb_alloc(sizeof *secret);
    *secret = (gb_secret_value){GB_REDACTED, gb_copy_string(text)};
    return secret;
}

const char *gb_secret_value_reveal(const gb_secret_value *secret)
{
    return secret->text;
}

void gb_secret_value_free(gb_secret_value *secret)
{
    if (!secret)
        return;
    explicit_bzero(secret->text, strlen(secret->text));
    free(secret->text);
    free(secret);
}

bool gb_credential_resolve(const gb_credential_resolver *resolver,
                           const gb_credential_ref *reference, gb_secret_value **secret,
                           gb_error *err)
{
    gb_credential_resolver broker;
    gb_credential_ref wanted;
    if (!gb_read_sized(&broker, sizeof broker, resolver, err) ||
        !gb_read_sized(&wanted, sizeof wanted, reference, err))
        return false;
    if (!broker.resolve)
        return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                       "no credential is given to a sandbox: send the request with http.fetch");
    if (!wanted.name || !wanted.tenant_id || !wanted.host)
        return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                       "a reference needs a name, a tenant_id and a host");
    return broker.resolve(broker.context, &wanted, secret, err);
}

const gb_credential_resolver *gb_sandbox_credential_resolver(void)
{
    static const gb_credential_resolver refusing = {.size = sizeof refusing};
    return &refusing;
}
