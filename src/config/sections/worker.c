#include "config/key.h"

#include "base/text.h"

#include <arpa/inet.h>
#include <string.h>

#define NUMBER(member, low, high)                                                                  \
    GB_KEY_NUMBER, GB_FIELD(worker.member), .minimum = (low), .maximum = (high)
#define SIZE(member, low, high)                                                                    \
    GB_KEY_SIZE, GB_FIELD(worker.member), .minimum = (low), .maximum = (high)

static const gb_key keys[] = {
    {"listen", GB_KEY_STRINGS, GB_FIELD(worker.listen), .initial = GB_DEFAULT_LISTEN,
     .help =
         "Where the API is served: a list of unix:PATH, IPV4:PORT, [IPV6]:PORT or localhost:PORT."},
    {"e2b.listen", GB_KEY_TEXT, GB_FIELD(worker.e2b_listen),
     .help = "Where E2B's clients are served, such as 127.0.0.1:7483. If unset, they are not."},
    {"socket_owner", GB_KEY_TEXT, GB_FIELD(worker.socket_owner),
     .help = "The one account, beside root, that may use a unix socket. If unset, the group "
             "glovebox may."},
    {"tls.certificate_file", GB_KEY_PATH, GB_FIELD(worker.certificate_file),
     .help = "The API's certificate, in PEM form. With it and tls.key_file, every TCP listener "
             "speaks only TLS."},
    {"tls.key_file", GB_KEY_PATH, GB_FIELD(worker.key_file),
     .help = "The certificate's private key, in PEM form."},
    {"http.max_connections", NUMBER(max_connections, 4, 16384), .initial = "1024",
     .help = "The most connections that one listener has at one time."},
    {"http.max_body_bytes", SIZE(max_body_bytes, 64 * GB_KIB, 256 * GB_MIB), .initial = "8MiB",
     .help = "The largest JSON request."},
    {"http.header_seconds", NUMBER(header_seconds, 1, 600), .initial = "10",
     .help = "How long a client may take to send a request's head."},
    {"http.idle_seconds", NUMBER(idle_seconds, 1, 3600), .initial = "75",
     .help = "How long a connection may stay silent."},
    {"tenants.max_sandboxes", NUMBER(tenant_sandboxes, 1, 65536),
     .help = "One tenant's sandboxes at one time. If unset, half of sandbox.max_sandboxes with "
             "auth_mode token, and all without."},
    {"tenants.max_calls", NUMBER(tenant_calls, 1, 16384), .initial = "256",
     .help = "One tenant's tool and file calls in flight."},
    {"runs.lease_seconds", NUMBER(lease_seconds, 1, 86400), .initial = "900",
     .help = "The lease of a run that asks for none."},
    {"runs.mcp_lease_seconds", NUMBER(mcp_lease_seconds, 1, 86400), .initial = "120",
     .help = "The first lease of a run that an MCP call starts."},
    {"runs.deadline_floor_seconds", NUMBER(deadline_floor_seconds, 1, 3600), .initial = "5",
     .help = "No command starts with less time left before its run's deadline."},
    {"runs.suspended_days", NUMBER(suspended_days, 1, 3650), .initial = "7",
     .help = "How long a run may stay suspended before it expires."},
    {"tools.command_bytes", SIZE(command_bytes, GB_KIB, GB_MIB), .initial = "64KiB",
     .help = "The most that a command's arguments may take."},
    {"tools.output_bytes", SIZE(output_bytes, GB_KIB, 16 * GB_MIB), .initial = "1MiB",
     .help = "The output that one result holds. By default, a command that prints four times as "
             "much is killed."},
    {"tools.stream_bytes", SIZE(stream_bytes, GB_KIB, GB_TIB), .initial = "1GiB",
     .help = "The most output that a streamed call may ask for."},
    {"bridge.max_calls", NUMBER(bridge_calls, 1, 10000), .initial = "64",
     .help = "The most tool calls that one script may make."},
    {"bridge.approval_hold_seconds", NUMBER(approval_hold_seconds, 0, 3600), .initial = "300",
     .help = "How long a script waits for an approval before its run is suspended."},
    {"audit.retention_days", NUMBER(audit_retention_days, 1, 36500), .initial = "90",
     .help = "How long the audit trail is kept."},
};

bool gb_listen_address_parse(const char *text, gb_listen_address *address)
{
    if (gb_starts_with(text, "unix:")) {
        *address = (gb_listen_address){.path = text + strlen("unix:"), .local = true};
        return *address->path && !gb_ends_with(text, "/");
    }
    const char *colon = strrchr(text, ':');
    if (!colon || colon[1 + strspn(colon + 1, "0123456789")])
        return false;
    unsigned long port = strtoul(colon + 1, NULL, 10);
    if (port < 1 || port > UINT16_MAX)
        return false;
    GB_AUTO_FREE char *host = gb_copy_bytes(text, (size_t)(colon - text));
    *address = (gb_listen_address){0};
    if (host[0] == '[' && gb_ends_with(host, "]")) {
        host[strlen(host) - 1] = '\0';
        address->v6.sin6_family = AF_INET6;
        address->v6.sin6_port = htons((uint16_t)port);
        bool parsed = inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
        address->local = IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
        return parsed;
    }
    address->v4.sin_family = AF_INET;
    address->v4.sin_port = htons((uint16_t)port);
    bool parsed = inet_pton(AF_INET, strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host,
                            &address->v4.sin_addr) == 1;
    address->local = ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return parsed;
}

static bool check_listen(const gb_config *config, gb_error *err)
{
    const gb_strings *listen = &config->worker.listen;
    size_t line = gb_config_line(config, "listen");
    if (listen->count == 0)
        return gb_config_fail(config, line, err, "listen is empty: name an address, such as %s",
                              GB_DEFAULT_LISTEN);
    for (size_t i = 0; i < listen->count; i++) {
        gb_listen_address address;
        if (!gb_listen_address_parse(listen->items[i], &address))
            return gb_config_fail(config, line, err,
                                  "listen holds \"%s\": write unix:PATH, 127.0.0.1:7480 or "
                                  "[::1]:7480",
                                  listen->items[i]);
        if (!address.local && config->service.auth_mode == GB_AUTH_DEV)
            return gb_config_fail(config, line, err,
                                  "listen holds %s, which is not loopback, and auth_mode dev asks "
                                  "for no token: set auth_mode: token, or listen on 127.0.0.1",
                                  listen->items[i]);
    }
    return true;
}

static bool check(gb_config *config, gb_error *err)
{
    gb_worker_config *worker = &config->worker;
    if (!worker->certificate_file != !worker->key_file)
        return gb_config_fail(
            config,
            gb_config_line(config, worker->key_file ? "tls.key_file" : "tls.certificate_file"), err,
            "TLS needs both tls.certificate_file and tls.key_file");
    if (!worker->tenant_sandboxes && config->service.auth_mode == GB_AUTH_TOKEN)
        worker->tenant_sandboxes = (config->sandbox.max_sandboxes + 1) / 2;
    gb_listen_address e2b;
    if (worker->e2b_listen && (!gb_listen_address_parse(worker->e2b_listen, &e2b) || e2b.path))
        return gb_config_fail(config, gb_config_line(config, "e2b.listen"), err,
                              "e2b.listen is \"%.80s\": write an address and a port, such as "
                              "127.0.0.1:7483 or [::]:7483",
                              worker->e2b_listen);
    return check_listen(config, err);
}

const gb_section gb_worker_section = {keys, GB_COUNT(keys), check};
