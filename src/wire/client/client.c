#include "wire/client/client.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "wire/client/tunnel.h"
#include "wire/client/voucher.h"
#include "wire/codec.h"
#include "wire/status.h"

/* Each is longer than the executor's own bound, and matters only if the executor hangs. */
#define PROVISION_PATIENCE_MS 75000
#define DESTROY_PATIENCE_MS 75000
#define STATUS_PATIENCE_MS 5000
#define VOUCH_PATIENCE_MS 5000
#define EXPIRY_PATIENCE_MS 60000

bool gb_client_connect(const gb_client *client, const char *op, json_t *request, gb_link *link,
                       gb_error *err)
{
    json_object_set_new(request, "protocol", json_integer(GB_PROTOCOL_VERSION));
    json_object_set_new(request, "op", json_string(op));
    *link = gb_link_over(-1, GB_PROTOCOL_FRAME_MAX);
    gb_wire_put(link, GB_WIRE_REQUEST, request);
    if (client->tunnel)
        return gb_tunnel_connect(client->tunnel, &link->fd, err);
    link->fd = gb_unix_connect(client->directory, client->socket_name);
    return link->fd >= 0 || GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE,
                                          "cannot reach the executor; is glovebox-execd running?");
}

bool gb_client_ask(const gb_client *client, const char *op, json_t *request, int64_t patience_ms,
                   json_t **reply, gb_error *err)
{
    GB_AUTO_LINK link;
    return gb_client_connect(client, op, request, &link, err) &&
           gb_wire_expect(&link, GB_WIRE_REPLY, gb_now_ms() + patience_ms, reply, err);
}

json_t *gb_client_about(const gb_handle *handle)
{
    return json_pack("{s:o}", "handle", gb_handle_encode(handle));
}

int64_t gb_client_deadline(const gb_handle *handle)
{
    /* The sandbox's whole life, since the executor's clock need not agree with ours. */
    int64_t life;
    if (__builtin_sub_overflow(handle->expires_at_ms, handle->created_at_ms, &life) ||
        life > GB_NEVER / 2)
        return GB_NEVER;
    return gb_now_ms() + GB_MAX(life, 0) + EXPIRY_PATIENCE_MS;
}

static bool destroy(gb_execution *port, const gb_handle *handle, gb_error *err)
{
    gb_client *client = (gb_client *)port;
    json_auto_t *reply = NULL;
    if (client->voucher)
        gb_voucher_forget(client->voucher, handle);
    return gb_client_ask(client, "destroy", gb_client_about(handle), DESTROY_PATIENCE_MS, &reply,
                         err);
}

/* An older executor passes over what it does not know of a spec. */
static bool check_honoured(gb_execution *port, const gb_spec *spec, const gb_handle *handle,
                           const json_t *features, gb_error *err)
{
    if (!spec->root || gb_wire_has_feature(features, GB_FEATURE_ROOT))
        return true;
    destroy(port, handle, err);
    return gb_client_lacks(GB_FEATURE_ROOT, err);
}

static bool provision(gb_execution *port, const gb_spec *spec, gb_handle *handle, gb_error *err)
{
    gb_client *client = (gb_client *)port;
    json_auto_t *reply = NULL;
    return gb_client_ask(client, "provision", json_pack("{s:o}", "spec", gb_spec_encode(spec)),
                         PROVISION_PATIENCE_MS, &reply, err) &&
           gb_handle_decode(json_object_get(reply, "handle"), handle, err) &&
           check_honoured(port, spec, handle, json_object_get(reply, "features"), err) &&
           (!client->voucher ||
            gb_voucher_add(client->voucher, handle,
                           json_integer_value(json_object_get(reply, "vouch_ms")), err));
}

static void free_client(gb_execution *port)
{
    gb_client *client = (gb_client *)port;
    if (client->voucher)
        gb_voucher_free(client->voucher);
    gb_tunnel_free(client->tunnel);
    gb_close(&client->directory);
    free(client->socket_name);
    free(client);
}

static const struct gb_execution_methods methods = {
    provision, gb_client_execute, destroy, gb_client_workspace, free_client,
};

bool gb_is_client(const gb_execution *port)
{
    return port->methods == &methods;
}

bool gb_client_lacks(const char *feature, gb_error *err)
{
    return GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "this run's executor is of an earlier release, which lacks the feature \"%s\": "
                   "upgrade it, or start a new run once it is",
                   feature);
}

static bool open_directory(gb_client *client, const char *socket, gb_error *err)
{
    const char *name;
    client->directory = gb_open_parent(socket, &name);
    if (client->directory < 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE,
                             "cannot open the executor's directory; has glovebox-execd started?");
    client->socket_name = gb_copy_string(name);
    return true;
}

bool gb_executor_open(const gb_executor_options *options, gb_execution **port, gb_error *err)
{
    gb_executor_options current;
    if (!gb_read_sized(&current, sizeof current, options, err))
        return false;
    if (!current.socket == !current.address)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the options must name the executor's socket or its address");
    gb_client made = {{&methods}, .directory = -1};
    if (current.socket ? !open_directory(&made, current.socket, err)
                       : !gb_tunnel_new(&current, &made.tunnel, err))
        return false;
    gb_client *client = gb_alloc(sizeof *client);
    *client = made;
    if (!current.caller_vouches)
        client->voucher = gb_voucher_new(client, &current);
    *port = &client->port;
    return true;
}

bool gb_executor_status(gb_execution *port, json_t **status, gb_error *err)
{
    return gb_client_ask((gb_client *)port, "status", json_object(), STATUS_PATIENCE_MS, status,
                         err);
}

bool gb_executor_vouch(gb_execution *port, const char *const *environment_ids, size_t count,
                       gb_error *err)
{
    json_t *current = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(current, json_string(environment_ids[i]));
    json_auto_t *reply = NULL;
    return gb_client_ask((gb_client *)port, "vouch", json_pack("{s:o}", "current", current),
                         VOUCH_PATIENCE_MS, &reply, err);
}
