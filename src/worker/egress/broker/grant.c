#include "worker/egress/broker/grant.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"
#include "egress/names.h"
#include "tls/authority.h"
#include "worker/common/times.h"
#include "worker/egress/boundary.h"
#include "worker/egress/destinations.h"

#include <string.h>

#define SSH_PORT 22
#define HTTP_PORT 80

void gb_broker_grant_release(gb_broker_grant *grant)
{
    gb_broker_order_release(&grant->order);
    gb_destination_list_release(&grant->mirrored);
    gb_strings_release(&grant->credentials);
    free(grant->certificate);
    free(grant->key);
    *grant = (gb_broker_grant){0};
}

/* Adds what an entry and a pattern both cover. */
static void add_common(const gb_destination *entry, const char *pattern, gb_destination_list *hosts)
{
    gb_destination common = *entry;
    if (gb_pattern_matches(entry->host, pattern))
        GB_SET_STRING(common.host, pattern);
    if (gb_pattern_matches(pattern, common.host))
        gb_destination_list_add(hosts, &common);
}

void gb_broker_add_hosts(const gb_strings *credential_hosts, const gb_destination_list *listed,
                         gb_destination_list *hosts)
{
    for (size_t i = 0; i < listed->count; i++) {
        const gb_destination *entry = &listed->items[i];
        if (entry->port != SSH_PORT && entry->port != HTTP_PORT)
            for (size_t j = 0; j < credential_hosts->count; j++)
                add_common(entry, credential_hosts->items[j], hosts);
    }
}

static bool choose_hosts(const gb_run_call *call, unsigned bits, const gb_mirrors *mirrors,
                         gb_broker_grant *grant, gb_error *err)
{
    gb_run_egress stored;
    if (!gb_run_read_egress(call->worker->db, call->run.id, &stored, err))
        return false;
    GB_AUTO_POLICY lists = gb_policy_from_text(stored.sandbox_lists);
    free(stored.sandbox_lists);
    GB_AUTO_DESTINATIONS packages = gb_egress_granted(&lists, bits & GB_GRANT_PACKAGES);
    GB_AUTO_DESTINATIONS network = gb_egress_granted(&lists, bits & GB_GRANT_NETWORK);
    for (size_t i = 0; i < mirrors->count; i++)
        for (size_t j = 0; j < packages.count; j++) {
            add_common(&packages.items[j], mirrors->items[i].host, &grant->mirrored);
            add_common(&packages.items[j], mirrors->items[i].host, &grant->order.hosts);
        }
    for (size_t i = 0; i < grant->credentials.count; i++) {
        GB_AUTO_CREDENTIAL credential = {0};
        if (!gb_vault_find(call->worker->boundary->vault, grant->tenant_id,
                           grant->credentials.items[i], &credential, err))
            return false;
        gb_broker_add_hosts(&credential.hosts, &network, &grant->order.hosts);
    }
    return true;
}

static int compare_texts(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

/* A certificate's constraints have no wildcard. A name in them stands for all below it too. */
static gb_strings domains_of(const gb_destination_list *hosts, char sha256[GB_SHA256_SIZE])
{
    gb_strings domains = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        const char *host = hosts->items[i].host;
        host += gb_starts_with(host, "*.") ? strlen("*.") : 0;
        if (!gb_strings_contain(&domains, host))
            gb_strings_add(&domains, host);
    }
    if (domains.items)
        qsort(domains.items, domains.count, sizeof *domains.items, compare_texts);
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    for (const char *const *domain = gb_strings_vector(&domains); *domain; domain++)
        gb_digest_update(digest, *domain, strlen(*domain) + 1);
    gb_digest_finish(digest, sha256);
    return domains;
}

static bool store_authority(gb_db *db, const gb_handle *sandbox, const gb_strings *domains,
                            const char *sha256, gb_error *err)
{
    GB_CLEANUP(gb_tls_credential_release) gb_tls_credential made = {0};
    int days = (int)(GB_MAX(sandbox->expires_at_ms - gb_wall_ms(), 0) / GB_DAY_MS) + 2;
    if (!gb_tls_new_constrained_authority(domains, days, &made, err))
        return false;
    GB_AUTO_FREE char *certificate = gb_tls_pem(&made, false);
    GB_AUTO_FREE char *key = gb_tls_pem(&made, true);
    return gb_db_run(
        db, "INSERT INTO broker_authorities VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        GB_VALUES(GB_SQL_TEXT(sandbox->environment_id), GB_SQL_TEXT(sha256),
                  GB_SQL_TEXT(certificate), GB_SQL_TEXT(key),
                  GB_SQL_NUMBER(sandbox->expires_at_ms)),
        NULL, err);
}

static bool find_authority(gb_db *db, const gb_handle *sandbox, const char *sha256,
                           gb_broker_grant *grant, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT certificate, private_key FROM broker_authorities "
                   "WHERE environment_id = $1 AND domains_sha256 = $2",
                   GB_VALUES(GB_SQL_TEXT(sandbox->environment_id), GB_SQL_TEXT(sha256)), &rows,
                   err))
        return false;
    if (gb_rows_count(rows)) {
        grant->certificate = gb_copy_string(gb_rows_text(rows, 0, 0));
        grant->key = gb_copy_string(gb_rows_text(rows, 0, 1));
    }
    return true;
}

/* Grants for the same hosts share one, so that a program may keep what it has loaded. */
static bool choose_authority(gb_db *db, const gb_handle *sandbox, gb_broker_grant *grant,
                             gb_error *err)
{
    char sha256[GB_SHA256_SIZE];
    GB_AUTO_STRINGS domains = domains_of(&grant->order.hosts, sha256);
    return find_authority(db, sandbox, sha256, grant, err) &&
           (grant->key || (store_authority(db, sandbox, &domains, sha256, err) &&
                           find_authority(db, sandbox, sha256, grant, err))) &&
           (grant->key || GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has expired"));
}

static void add_names(gb_broker_grant *grant, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        gb_strings_add(&grant->credentials, json_string_value(json_array_get(names, i)));
}

bool gb_broker_grant_make(const gb_run_call *call, unsigned bits, const json_t *credentials,
                          gb_broker_grant *grant, gb_error *err)
{
    gb_boundary *boundary = call->worker->boundary;
    gb_broker_grant_release(grant);
    if (!bits)
        return true;
    gb_new_id(grant->order.id);
    GB_SET_STRING(grant->tenant_id, call->run.tenant_id);
    GB_SET_STRING(grant->run_id, call->run.id);
    GB_SET_STRING(grant->call_id, call->id);
    GB_SET_STRING(grant->tool, call->tool);
    add_names(grant, credentials);
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(boundary, grant->tenant_id);
    if ((tenant.mirrors.count || grant->credentials.count) &&
        !choose_hosts(call, bits, &tenant.mirrors, grant, err))
        return false;
    if (grant->order.hosts.count &&
        !choose_authority(call->worker->db, &call->run.sandbox, grant, err))
        return false;
    GB_AUTO_FREE char *company = gb_uplink_company_authorities(boundary->uplink);
    grant->order.authorities =
        gb_format("%s%s", grant->certificate ? grant->certificate : "", company);
    return true;
}

bool gb_broker_grant_store(gb_db *db, const gb_handle *sandbox, const gb_broker_grant *grant,
                           gb_error *err)
{
    if (!grant->order.hosts.count)
        return true;
    json_t *names = json_array();
    for (size_t i = 0; i < grant->credentials.count; i++)
        json_array_append_new(names, json_string(grant->credentials.items[i]));
    // clang-format off
    json_auto_t *terms = json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:s, s:s}", "call_id", grant->call_id, "tool", grant->tool,
        "hosts", gb_destinations_to_json(&grant->order.hosts),
        "mirrored", gb_destinations_to_json(&grant->mirrored), "credentials", names,
        "certificate", grant->certificate, "key", grant->key);
    // clang-format on
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, terms);
    return gb_db_run(db,
                     "INSERT INTO broker_grants VALUES ($1, $2, $3, $4) "
                     "ON CONFLICT (environment_id, grant_id) DO UPDATE SET terms = $3",
                     GB_VALUES(GB_SQL_TEXT(sandbox->environment_id), GB_SQL_TEXT(grant->order.id),
                               GB_SQL_TEXT(text.data), GB_SQL_NUMBER(sandbox->expires_at_ms)),
                     NULL, err);
}

bool gb_broker_grant_load(gb_db *db, const gb_handle *sandbox, const char *id,
                          gb_broker_grant *grant, gb_error *err)
{
    GB_DB_FOR(sandbox->tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT terms FROM broker_grants WHERE environment_id = $1 AND grant_id = $2",
                   GB_VALUES(GB_SQL_TEXT(sandbox->environment_id), GB_SQL_TEXT(id)), &rows, err))
        return false;
    json_auto_t *terms = gb_rows_count(rows) ? json_loads(gb_rows_text(rows, 0, 0), 0, NULL) : NULL;
    if (!terms)
        return GB_FAIL(err, GB_NOT_FOUND, "the sandbox has no such grant");
    GB_SET_STRING(grant->tenant_id, sandbox->tenant_id);
    GB_SET_STRING(grant->run_id, sandbox->run_id);
    GB_SET_STRING(grant->call_id, gb_member_text(terms, "call_id"));
    GB_SET_STRING(grant->tool, gb_member_text(terms, "tool"));
    grant->order.hosts = gb_destinations_from_json(json_object_get(terms, "hosts"));
    grant->mirrored = gb_destinations_from_json(json_object_get(terms, "mirrored"));
    grant->certificate = gb_copy_string(gb_member_text(terms, "certificate"));
    grant->key = gb_copy_string(gb_member_text(terms, "key"));
    add_names(grant, json_object_get(terms, "credentials"));
    return true;
}

bool gb_broker_grants_exist(gb_db *db, const gb_handle *sandbox, bool *exist, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, "SELECT 1 FROM broker_grants WHERE environment_id = $1 LIMIT 1",
                   GB_VALUES(GB_SQL_TEXT(sandbox->environment_id)), &rows, err))
        return false;
    *exist = gb_rows_count(rows);
    return true;
}
