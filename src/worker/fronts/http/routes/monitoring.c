/* What a load balancer or Prometheus asks: health, readiness and metrics. */
#include "worker/collector.h"
#include "worker/executors/roster.h"
#include "worker/fronts/http/route.h"

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

static const gb_field health_fields[] = {{"status", GB_STRING, .about = "Always ok."}, {0}};

static bool health(gb_http_request *request, gb_error *err)
{
    (void)err;
    return gb_reply_json(request, json_pack("{s:s}", "status", "ok"));
}

static bool readiness(gb_http_request *request, gb_error *err)
{
    gb_worker *worker = request->worker;
    json_auto_t *executor = NULL;
    return gb_instance_admits(&worker->self, err) &&
           gb_db_run(worker->db, "SELECT 1", NULL, NULL, err) &&
           gb_roster_status(worker->roster, &executor, err) && health(request, err);
}

static bool metrics(gb_http_request *request, gb_error *err)
{
    (void)err;
    gb_buffer text = {0};
    gb_metrics_scrape(request->worker, &text);
    return gb_reply_bytes(request, METRICS_TYPE, &text);
}

const gb_route gb_routes_monitoring[] = {
    {"GET", "/healthz", "getHealth", "Answers as long as the worker lives.", .open = true,
     .reply = health_fields, .handle = health},
    {"GET", "/readyz", "getReadiness",
     "Succeeds if the database and the executor answer, and new runs are admitted.", .open = true,
     .reply = health_fields, .handle = readiness},
    {"GET", "/metrics", "getMetrics", "Prometheus metrics.", GB_SCOPE_METRICS | GB_SCOPE_OPERATOR,
     .reply_type = METRICS_TYPE, .handle = metrics},
    {0},
};
