#include "worker/egress/lending.h"

#include "base/error.h"
#include "egress/policy.h"
#include "worker/egress/boundary.h"
#include "worker/egress/broker/grant.h"

const gb_field gb_credential_name_field = {
    .type = GB_STRING, .minimum = 1, .maximum = GB_ID_SIZE - 1};

static bool check_one(gb_vault *vault, const char *tenant_id, const char *name,
                      const gb_destination_list *listed, gb_error *err)
{
    GB_AUTO_CREDENTIAL credential = {0};
    GB_AUTO_DESTINATIONS hosts = {0};
    if (!gb_vault_find(vault, tenant_id, name, &credential, err))
        return false;
    if (!credential.sandbox)
        return GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                       "credential %s is not for sandboxes: use it with http.fetch, or have the "
                       "operator give it sandbox: true",
                       name);
    gb_broker_add_hosts(&credential.hosts, listed, &hosts);
    return hosts.count ||
           GB_FAIL(err, GB_CREDENTIAL_UNAVAILABLE,
                   "credential %s is for no host that egress.destinations lists with a port for "
                   "HTTPS: the operator must list one",
                   name);
}

static bool check_all(gb_boundary *boundary, const gb_principal *principal, const json_t *names,
                      const gb_egress_policy *lists, gb_error *err)
{
    if (!json_array_size(names))
        return true;
    if (!gb_principal_require(principal, GB_SCOPE_HTTP_FETCH, err))
        return GB_WRAP(err, "credentials");
    GB_AUTO_DESTINATIONS listed = gb_egress_granted(lists, GB_GRANT_NETWORK);
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!check_one(boundary->vault, principal->tenant_id,
                       json_string_value(json_array_get(names, i)), &listed, err))
            return false;
    return true;
}

bool gb_lending_check_run(gb_boundary *boundary, const gb_principal *principal,
                          const json_t *settings, gb_error *err)
{
    const json_t *names = json_object_get(settings, "credentials");
    if (!names)
        return true;
    GB_AUTO_SETTINGS present = gb_boundary_settings(boundary, principal->tenant_id);
    return check_all(boundary, principal, names, &present.policy, err);
}

/* Says whether any was. */
static bool add_missing(json_t *names, const json_t *more)
{
    size_t before = json_array_size(names);
    for (size_t i = 0; i < json_array_size(more); i++) {
        size_t at = 0;
        while (at < json_array_size(names) &&
               !json_equal(json_array_get(names, at), json_array_get(more, i)))
            at++;
        if (at == json_array_size(names))
            json_array_append(names, json_array_get(more, i));
    }
    return json_array_size(names) > before;
}

bool gb_lending_read(const gb_run_call *call, const json_t *arguments, unsigned grant,
                     const gb_egress_policy *lists, json_t **names, bool *adds, gb_error *err)
{
    const json_t *own = json_object_get(arguments, "credentials");
    if (!(grant & GB_GRANT_NETWORK))
        return !json_array_size(own) ||
               GB_FAIL(err, GB_TOOL_VALIDATION, "credentials needs the network: add network: true");
    json_auto_t *of_run = NULL;
    if (!gb_run_read_credentials(call->worker->db, call->run.id, &of_run, err))
        return false;
    json_decref(*names);
    *names = json_array();
    add_missing(*names, own);
    add_missing(*names, of_run);
    *adds = add_missing(of_run, own);
    return check_all(call->worker->boundary, call->caller.principal, *names, lists, err);
}
