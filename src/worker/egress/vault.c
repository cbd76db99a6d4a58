#include "worker/egress/vault.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/secret.h"
#include "base/text.h"
#include "config/text_file.h"
#include "egress/head.h"
#include "egress/names.h"

#include <fnmatch.h>
#include <string.h>

typedef struct entries {
    gb_credential *items;
    size_t count;
} entries;

struct gb_vault {
    pthread_mutex_t lock;
    entries entries;
};
GB_DEFINE_AUTO(gb_vault)

void gb_credential_release(gb_credential *credential)
{
    free(credential->prefix);
    gb_secret_value_free(credential->secret);
    gb_strings_release(&credential->tenants);
    gb_strings_release(&credential->hosts);
    gb_strings_release(&credential->methods);
    gb_strings_release(&credential->paths);
    *credential = (gb_credential){0};
}

static void entries_release(entries *all)
{
    while (all->count)
        gb_credential_release(&all->items[--all->count]);
    free(all->items);
}

static gb_strings copy_of(const gb_strings *list)
{
    gb_strings copy = {0};
    for (size_t i = 0; i < list->count; i++)
        gb_strings_add(&copy, list->items[i]);
    return copy;
}

static gb_credential *find(const gb_vault *vault, const char *name)
{
    for (size_t i = 0; i < vault->entries.count; i++)
        if (strcmp(vault->entries.items[i].name, name) == 0)
            return &vault->entries.items[i];
    return NULL;
}

static bool belongs_to(const gb_credential *held, const char *tenant_id)
{
    return gb_strings_contain(&held->tenants, tenant_id) || gb_strings_contain(&held->tenants, "*");
}

void gb_vault_names(gb_vault *vault, const char *tenant_id, gb_strings *names)
{
    GB_LOCKED(&vault->lock);
    for (size_t i = 0; i < vault->entries.count; i++)
        if (belongs_to(&vault->entries.items[i], tenant_id))
            gb_strings_add(names, vault->entries.items[i].name);
}

bool gb_vault_find(gb_vault *vault, const char *tenant_id, const char *name,
                   gb_credential *credential, gb_error *err)
{
    GB_LOCKED(&vault->lock);
    const gb_credential *held = find(vault, name);
    /* Another tenant's credential looks like none at all. */
    if (!held || !belongs_to(held, tenant_id))
        return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                       "tenant %s has no credential named \"%.80s\": the operator lists them "
                       "under credentials",
                       tenant_id, name);
    *credential = (gb_credential){
        .prefix = gb_copy_string(held->prefix),
        .secret = gb_secret_value_new(gb_secret_value_reveal(held->secret)),
        .hosts = copy_of(&held->hosts),
        .methods = copy_of(&held->methods),
        .paths = copy_of(&held->paths),
        .sandbox = held->sandbox,
    };
    return GB_SET_STRING(credential->name, name);
}

bool gb_credential_is_for(const gb_credential *credential, const char *host)
{
    for (size_t i = 0; i < credential->hosts.count; i++)
        if (gb_pattern_matches(credential->hosts.items[i], host))
            return true;
    return false;
}

bool gb_credential_covers(const gb_credential *credential, const char *method, const char *path)
{
    if (credential->methods.count && !gb_strings_contain(&credential->methods, method))
        return false;
    for (const char *const *pattern = gb_strings_vector(&credential->paths); *pattern; pattern++) {
        GB_AUTO_FREE char *whole =
            gb_format("%s%s", *pattern, gb_ends_with(*pattern, "/") ? "*" : "");
        if (fnmatch(whole, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
            return true;
    }
    return !credential->paths.count;
}

static bool read_secret(const gb_credential_binding *binding, gb_secret_value **secret,
                        gb_error *err)
{
    GB_AUTO_SECRET file = {0};
    if (!gb_read_value_file("secret_file", binding->secret_file, &file, err))
        return false;
    if (gb_is_http_value(file.data, file.length))
        *secret = gb_secret_value_new(file.data);
    return *secret ||
           GB_FAIL(err, GB_CONFIGURATION, "secret_file %s must hold the secret alone, on one line",
                   binding->secret_file);
}

static bool read_entry(const gb_credential_binding *binding, gb_credential *entry, gb_error *err)
{
    *entry = (gb_credential){
        .prefix = gb_format("%s: %s%s", binding->header, binding->scheme ? binding->scheme : "",
                            binding->scheme ? " " : ""),
        .tenants = copy_of(&binding->tenants),
        .hosts = copy_of(&binding->hosts),
        .methods = copy_of(&binding->methods),
        .paths = copy_of(&binding->paths),
        .sandbox = binding->sandbox,
    };
    GB_SET_STRING(entry->name, binding->name);
    return read_secret(binding, &entry->secret, err) ||
           GB_WRAP(err, "credential %s", binding->name);
}

/* An entry with no secret gives way to the earlier one as a whole, so that an old secret never
 * gains a new host. `read` is left with what is no longer needed. */
static void install(gb_vault *vault, entries *read)
{
    entries next = {gb_alloc(read->count * sizeof *next.items), 0};
    GB_LOCKED(&vault->lock);
    for (gb_credential *entry = read->items; entry < read->items + read->count; entry++) {
        gb_credential *chosen = entry->secret ? entry : find(vault, entry->name);
        if (chosen) {
            next.items[next.count++] = *chosen;
            *chosen = (gb_credential){0};
        }
    }
    entries_release(&vault->entries);
    vault->entries = next;
}

bool gb_vault_reload(gb_vault *vault, const gb_credential_bindings *bindings, gb_error *err)
{
    GB_CLEANUP(entries_release) entries read = {gb_alloc(bindings->count * sizeof *read.items), 0};
    bool all = true;
    for (gb_error later; read.count < bindings->count; read.count++)
        all &=
            read_entry(&bindings->items[read.count], &read.items[read.count], all ? err : &later);
    install(vault, &read);
    return all;
}

bool gb_vault_open(const gb_credential_bindings *bindings, gb_vault **vault, gb_error *err)
{
    GB_AUTO(gb_vault) *made = gb_alloc(sizeof *made);
    *made = (gb_vault){.lock = PTHREAD_MUTEX_INITIALIZER};
    if (!gb_vault_reload(made, bindings, err))
        return false;
    *vault = GB_TAKE(made);
    return true;
}

void gb_vault_free(gb_vault *vault)
{
    if (vault)
        entries_release(&vault->entries);
    free(vault);
}
