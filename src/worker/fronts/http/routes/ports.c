/* Ports inside a sandbox: tunnels through the API. */
#include "worker/calls/ports.h"
#include "base/error.h"
#include "egress/names.h"
#include "worker/calls/admission.h"
#include "worker/fronts/http/upgrade.h"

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

const gb_route gb_routes_ports[] = {
    {"GET", "/v1/runs/{run}/ports/{port}/tunnel", "openTunnel",
     "Connects to a TCP port inside the sandbox, and carries its bytes as DATA and END frames.",
     GB_SCOPE_SANDBOX_EXECUTE, .call = "ports.tunnel", .upgrade = "glovebox-tunnel/1",
     .handle = tunnel},
    {0},
};
