#include "worker/egress/vault.h"

#include "base/error.h"
#include "config/text_file.h"
#include "egress/head.h"
#include "egress/names.h"

#include <string.h>

struct gb_vault {
    const gb_credential_bindings *bindings;
    gb_secret_value **secrets; /* one for each binding */
    gb_credential_resolver resolver;
};
GB_DEFINE_AUTO(gb_vault)

static size_t find(const gb_vault *vault, const char *name)
{
    size_t i = 0;
    while (i < vault->bindings->count && strcmp(vault->bindings->items[i].name, name) != 0)
        i++;
    return i;
}

static bool resolve(void *context, const gb_credential_ref *reference, gb_secret_value **secret,
                    gb_error *err)
{
    const gb_vault *vault = context;
    size_t index = find(vault, reference->name);
    const gb_credential_binding *binding =
        index < vault->bindings->count ? &vault->bindings->items[index] : NULL;
    /* Another tenant's credential looks like none at all. */
    if (!binding || !(gb_strings_contain(&binding->tenants, reference->tenant_id) ||
                      gb_strings_contain(&binding->tenants, "*")))
        return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                       "tenant %s has no credential named \"%.80s\": the operator lists them "
                       "under credentials",
                       reference->tenant_id, reference->name);
    for (size_t i = 0; i < binding->hosts.count; i++)
        if (gb_pattern_matches(binding->hosts.items[i], reference->host)) {
            *secret = gb_secret_value_new(gb_secret_value_reveal(vault->secrets[index]));
            return true;
        }
    return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                   "credential %s is not for %s: send the request without it", binding->name,
                   reference->host);
}

static bool read_secret(const gb_credential_binding *binding, gb_secret_value **secret,
                        gb_error *err)
{
    GB_AUTO_BUFFER file = {0};
    bool read = gb_read_value_file("secret_file", binding->secret_file, &file, err);
    if (read && gb_is_http_value(file.data, file.length))
        *secret = gb_secret_value_new(file.data);
    if (file.block)
        explicit_bzero(file.block, file.capacity);
    if (!read)
        return false;
    return *secret ||
           GB_FAIL(err, GB_CONFIGURATION, "secret_file %s must hold the secret alone, on one line",
                   binding->secret_file);
}

bool gb_vault_open(const gb_credential_bindings *bindings, gb_vault **vault, gb_error *err)
{
    GB_AUTO(gb_vault) *made = gb_alloc(sizeof *made);
    *made = (gb_vault){bindings, gb_alloc(bindings->count * sizeof(gb_secret_value *)),
                       GB_INIT(gb_credential_resolver, .context = made, .resolve = resolve)};
    for (size_t i = 0; i < bindings->count; i++)
        if (!read_secret(&bindings->items[i], &made->secrets[i], err))
            return GB_WRAP(err, "credential %s", bindings->items[i].name);
    *vault = GB_TAKE(made);
    return true;
}

void gb_vault_free(gb_vault *vault)
{
    if (!vault)
        return;
    for (size_t i = 0; i < vault->bindings->count; i++)
        gb_secret_value_free(vault->secrets[i]);
    free(vault->secrets);
    free(vault);
}

const gb_credential_resolver *gb_vault_resolver_for(const gb_vault *vault, const char *tool)
{
    return strcmp(tool, "http.fetch") == 0 ? &vault->resolver : gb_sandbox_credential_resolver();
}

char *gb_vault_prefix(const gb_vault *vault, const char *name)
{
    const gb_credential_binding *binding = &vault->bindings->items[find(vault, name)];
    return gb_format("%s: %s%s", binding->header, binding->scheme ? binding->scheme : "",
                     binding->scheme ? " " : "");
}
