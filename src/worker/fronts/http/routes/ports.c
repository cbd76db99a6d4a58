/* Ports inside a sandbox: tunnels through the API, and URLs on the ingress. */
#include "worker/calls/ports.h"
#include "base/error.h"
#include "egress/names.h"
#include "worker/calls/admission.h"
#include "worker/fronts/http/upgrade.h"
#include "worker/runs/port_urls.h"

#include <string.h>

static bool read_port(const gb_http_request *request, uint16_t *port, gb_error *err)
{
    const char *text = request->parameters[1];
    return gb_port_read(text, strlen(text), port) ||
           GB_FAIL(err, GB_BAD_REQUEST, "a port is a number from 1 to 65535");
}

static bool carry(gb_http_request *request, gb_run_call *call, uint16_t port,
                  const gb_cancel *hangup, gb_error *err)
{
    GB_AUTO_LINK sandbox = gb_link_over(-1, 0);
    gb_link *client;
    if (!gb_run_connect(request->worker->roster, &call->run, port, &sandbox, err))
        return gb_run_call_explain(call, err);
    return gb_http_upgrade(request, GB_CHUNK_SIZE, &client, err) &&
           gb_tunnel_run(call, client, &sandbox, hangup, err);
}

/* The call gets a token of its own, because a hang-up must not cut the client's last bytes off. */
static bool tunnel(gb_http_request *request, gb_error *err)
{
    uint16_t port;
    gb_caller caller;
    if (!read_port(request, &port, err) || !gb_http_caller(request, &caller, err))
        return false;
    const gb_cancel *hangup = caller.cancel;
    if (!gb_cancel_new(&caller.cancel, err))
        return false;
    json_auto_t *audited = json_pack("{s:i}", "port", port);
    gb_run_call *call;
    bool done =
        gb_run_call_begin(request->worker, &caller, request->route->call, audited, &call, err);
    if (done) {
        done = carry(request, call, port, hangup, err);
        gb_run_call_end(call, done ? GB_OK : err->status);
    }
    gb_cancel_free(caller.cancel);
    return done;
}

static void end_call(void *call, gb_status outcome)
{
    gb_run_call_end(call, outcome);
}

/* Gives the run of a call that ends with the request. `port` is 0 for none. */
static bool begin_call(gb_http_request *request, uint16_t port, const gb_run **run, gb_error *err)
{
    json_auto_t *audited = port ? json_pack("{s:i}", "port", port) : json_object();
    gb_caller caller;
    gb_run_call *call;
    if (!gb_http_caller(request, &caller, err) ||
        !gb_run_call_begin(request->worker, &caller, request->route->call, audited, &call, err))
        return false;
    request->state = call;
    request->release = end_call;
    *run = &call->run;
    return true;
}

static bool open_port(gb_http_request *request, gb_error *err)
{
    const gb_worker *worker = request->worker;
    uint16_t port = (uint16_t)gb_member_number(request->body, "port", 0);
    const gb_run *run;
    GB_AUTO_FREE char *url = NULL;
    return begin_call(request, port, &run, err) &&
           gb_port_url_open(worker->db, &worker->config->ingress, run, port, &url, err) &&
           gb_reply_json(request, json_pack("{s:i, s:s}", "port", port, "url", url));
}

static bool reply_with_list(gb_http_request *request, const gb_run *run, gb_error *err)
{
    json_t *ports;
    return gb_port_urls_list(request->worker->db, run, &ports, err) &&
           gb_reply_json(request, json_pack("{s:o}", "ports", ports));
}

static bool list_ports(gb_http_request *request, gb_error *err)
{
    const gb_run *run;
    return begin_call(request, 0, &run, err) && reply_with_list(request, run, err);
}

static bool close_port(gb_http_request *request, gb_error *err)
{
    uint16_t port;
    const gb_run *run;
    return read_port(request, &port, err) && begin_call(request, port, &run, err) &&
           gb_port_urls_close(request->worker->db, run, port, err) &&
           reply_with_list(request, run, err);
}

#define PORT_FIELD                                                                                 \
    {                                                                                              \
        "port", GB_INTEGER, .about = "A TCP port inside the sandbox.", .minimum = 1,               \
                            .maximum = UINT16_MAX                                                  \
    }

static const gb_field open_fields[] = {PORT_FIELD, {0}};

static const gb_field opened_fields[] = {
    PORT_FIELD,
    {"url", GB_STRING, .about = "Whoever has it reaches the port. It is shown only this once."},
    {0},
};

static const gb_field list_fields[] = {
    {"ports", GB_ARRAY, .about = "The ports that are open.",
     .element = &(const gb_field){.type = GB_OBJECT, .members = gb_open_port_fields}},
    {0},
};

const gb_route gb_routes_ports[] = {
    {"POST", "/v1/runs/{run}/ports", "openPort",
     "Makes a secret URL at which the ingress serves a port, until the lease ends.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = "ports.open", .body = open_fields, .status = 201,
     .reply = opened_fields, .handle = open_port},
    {"GET", "/v1/runs/{run}/ports", "listPorts", "Lists the ports that have a URL.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = "ports.list", .reply = list_fields, .handle = list_ports},
    {"DELETE", "/v1/runs/{run}/ports/{port}", "closePort",
     "Ends a port's URLs and their connections, and lists the ports that remain.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = "ports.close", .reply = list_fields, .handle = close_port},
    {"GET", "/v1/runs/{run}/ports/{port}/tunnel", "openTunnel",
     "Connects to a TCP port inside the sandbox, and carries its bytes as DATA and END frames.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = "ports.tunnel", .upgrade = "glovebox-tunnel/1",
     .handle = tunnel},
    {0},
};
