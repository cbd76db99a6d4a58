/* Each tenant's part of the load. Every tenant with a trail gets a series, so that a figure goes
 * back to zero when its last sandbox or approval has gone. */
#include "base/clock.h"
#include "db/usage.h"
#include "worker/collector.h"
#include "worker/common/schema.h"
#include "worker/executors/roster.h"

#include <string.h>

static const gb_metric runs = {"glovebox_tenant_runs_active", GB_GAUGE,
                               "A tenant's runs that hold a lease.", "tenant"};
static const gb_metric sandboxes = {"glovebox_tenant_sandboxes", GB_GAUGE, "A tenant's sandboxes.",
                                    "tenant"};
static const gb_metric cpu = {"glovebox_tenant_cpu_cores", GB_GAUGE,
                              "The processors that a tenant's sandboxes keep busy.", "tenant"};
static const gb_metric memory = {"glovebox_tenant_memory_bytes", GB_GAUGE,
                                 "The memory that a tenant's sandboxes use.", "tenant"};
static const gb_metric pending = {"glovebox_approvals_pending", GB_GAUGE,
                                  "Approvals that wait for a person.", "tenant"};

/* `rows` hold a tenant and its amount. */
static double amount_of(const gb_rows *rows, const char *tenant)
{
    for (size_t row = 0; row < gb_rows_count(rows); row++)
        if (strcmp(gb_rows_text(rows, row, 0), tenant) == 0)
            return (double)gb_rows_number(rows, row, 1);
    return 0;
}

static void set_load(gb_metrics *metrics, const json_t *all, const char *tenant)
{
    double count = 0, millicores = 0, bytes = 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *sandbox = json_array_get(all, i);
        const char *owner = gb_member_text(sandbox, "tenant_id");
        if (!owner || strcmp(owner, tenant) != 0)
            continue;
        count++;
        millicores += (double)gb_member_number(sandbox, "cpu_millicores", 0);
        bytes += (double)gb_member_number(sandbox, "memory_bytes", 0);
    }
    gb_metric_set(metrics, &sandboxes, tenant, count);
    gb_metric_set(metrics, &cpu, tenant, millicores / 1000);
    gb_metric_set(metrics, &memory, tenant, bytes);
}

static void collect(gb_worker *worker)
{
    GB_AUTO(gb_rows) *tenants = NULL;
    GB_AUTO(gb_rows) *active = NULL;
    GB_AUTO(gb_rows) *waiting = NULL;
    gb_error err;
    if (!gb_tenant_usages(worker->db, GB_TENANT_TRAIL_BYTES, &tenants, &err) ||
        !gb_tenant_usages(worker->db, GB_TENANT_ACTIVE_RUNS, &active, &err) ||
        !gb_db_run(worker->db,
                   "SELECT tenant_id, COUNT(*) FROM approvals WHERE state = 'pending' AND "
                   "expires_at > $1 GROUP BY tenant_id",
                   GB_VALUES(GB_SQL_NUMBER(gb_wall_ms())), &waiting, &err))
        return;
    json_auto_t *status = NULL;
    gb_roster_status(worker->roster, &status, &err);
    for (size_t row = 0; row < gb_rows_count(tenants); row++) {
        const char *tenant = gb_rows_text(tenants, row, 0);
        gb_metric_set(worker->metrics, &runs, tenant, amount_of(active, tenant));
        gb_metric_set(worker->metrics, &pending, tenant, amount_of(waiting, tenant));
        set_load(worker->metrics, json_object_get(status, "sandboxes"), tenant);
    }
}

const gb_collector gb_collector_tenants = {collect};
