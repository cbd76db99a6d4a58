#include "worker/runs/port_urls.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "wire/ingress.h"

#include <inttypes.h>
#include <string.h>

#define OF_LEASE " FROM port_urls WHERE run_id = $1 AND lease_epoch = $2"
#define LEASE_OF(run) GB_SQL_TEXT((run)->id), GB_SQL_NUMBER((run)->lease_epoch)

const gb_field gb_open_port_fields[] = {
    {"port", GB_INTEGER, .about = "The port inside the sandbox."},
    {"url_count", GB_INTEGER, .about = "How many URLs lead to it. They cannot be shown again."},
    {"opened_at", GB_STRING, .about = "When the first of them was made."},
    {0},
};

typedef struct new_url {
    const gb_run *run;
    uint16_t port;
    char digest[GB_SHA256_SIZE];
} new_url;

static bool insert(gb_db *tx, void *context, gb_error *err)
{
    const new_url *url = context;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(tx, "SELECT COUNT(*)" OF_LEASE, GB_VALUES(LEASE_OF(url->run)), &rows, err))
        return false;
    if (gb_rows_number(rows, 0, 0) >= GB_PORT_URLS_MAX)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "the run has %d URLs, which is the most: use one again, or close a port",
                       GB_PORT_URLS_MAX);
    return gb_db_run(tx,
                     "INSERT INTO port_urls (run_id, lease_epoch, port, label_sha256, opened_at) "
                     "VALUES ($1, $2, $3, $4, $5)",
                     GB_VALUES(LEASE_OF(url->run), GB_SQL_NUMBER(url->port),
                               GB_SQL_TEXT(url->digest), GB_SQL_NUMBER(gb_wall_ms())),
                     NULL, err);
}

static char *format_url(const gb_ingress_config *ingress, const char *label)
{
    gb_buffer url = {0};
    gb_buffer_printf(&url, "%s://%s.%s", ingress->https ? "https" : "http", label, ingress->domain);
    if (ingress->public_port != (ingress->https ? 443 : 80))
        gb_buffer_printf(&url, ":%" PRIu64, ingress->public_port);
    return gb_buffer_take(&url);
}

bool gb_port_url_open(gb_db *db, const gb_ingress_config *ingress, const gb_run *run, uint16_t port,
                      char **url, gb_error *err)
{
    if (!ingress->listen)
        return GB_FAIL(err, GB_POLICY_DENIED,
                       "the ingress is off: ask the operator to set ingress.listen, or use "
                       "\"glovebox forward\"");
    unsigned char secret[GB_INGRESS_SECRET_DIGITS / 2];
    char hex[GB_INGRESS_SECRET_DIGITS + 1];
    gb_random(secret, sizeof secret);
    gb_hex(secret, sizeof secret, hex);
    GB_AUTO_FREE char *label = gb_format("%u-%s", port, hex);
    new_url made = {.run = run, .port = port};
    gb_sha256(label, strlen(label), made.digest);
    GB_DB_FOR(run->tenant_id);
    if (!gb_db_transact(db, run->id, GB_DB_ORDINARY, insert, &made, err))
        return false;
    *url = format_url(ingress, label);
    return true;
}

bool gb_port_urls_close(gb_db *db, const gb_run *run, uint16_t port, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    GB_DB_FOR(run->tenant_id);
    return gb_db_run(db, "DELETE" OF_LEASE " AND port = $3 RETURNING port",
                     GB_VALUES(LEASE_OF(run), GB_SQL_NUMBER(port)), &rows, err) &&
           (gb_rows_count(rows) || GB_FAIL(err, GB_NOT_FOUND, "port %u is not open", port));
}

bool gb_port_urls_list(gb_db *db, const gb_run *run, json_t **ports, gb_error *err)
{
    GB_DB_FOR(run->tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT port, COUNT(*), MIN(opened_at)" OF_LEASE " GROUP BY port ORDER BY port",
                   GB_VALUES(LEASE_OF(run)), &rows, err))
        return false;
    *ports = json_array();
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        json_array_append_new(*ports, json_pack("{s:I, s:I, s:o}", "port",
                                                (json_int_t)gb_rows_number(rows, i, 0), "url_count",
                                                (json_int_t)gb_rows_number(rows, i, 1), "opened_at",
                                                gb_json_time(gb_rows_number(rows, i, 2))));
    return true;
}

bool gb_port_url_find(gb_db *db, const char *digest, gb_run *run, uint16_t *port, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, "SELECT run_id, lease_epoch, port FROM port_urls WHERE label_sha256 = $1",
                   GB_VALUES(GB_SQL_TEXT(digest)), &rows, err))
        return false;
    bool found = gb_rows_count(rows);
    if (found && !gb_run_find(db, NULL, gb_rows_text(rows, 0, 0), run, err))
        return false;
    if (!found || !gb_run_check_active(run, (uint64_t)gb_rows_number(rows, 0, 1), err))
        return GB_FAIL(err, GB_NOT_FOUND, "no such URL is open");
    *port = (uint16_t)gb_rows_number(rows, 0, 2);
    return true;
}

bool gb_port_urls_delete_ended(gb_db *db, gb_error *err)
{
    return gb_db_run(db,
                     "DELETE FROM port_urls WHERE NOT EXISTS (SELECT 1 FROM runs WHERE "
                     "runs.run_id = port_urls.run_id AND "
                     "runs.lease_epoch = port_urls.lease_epoch AND state = 'active')",
                     NULL, NULL, err);
}
