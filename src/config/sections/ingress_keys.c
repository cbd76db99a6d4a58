#include "config/sections/ingress.h"

#include "config/key.h"
#include "egress/names.h"

#include <string.h>

#define DOMAIN_BYTES_MAX 200 /* which leaves room for a URL's own label */
#define HTTPS_PORT 443

static const gb_key keys[] = {
    {"ingress.listen", GB_KEY_TEXT, GB_FIELD(ingress.listen),
     .help = "Where glovebox-ingress serves the ports that callers open, such as 127.0.0.1:7482. "
             "If unset, no port can be opened."},
    {"ingress.domain", GB_KEY_TEXT, GB_FIELD(ingress.domain), .initial = "localhost",
     .help = "Each open port gets a name directly under this domain."},
    {"ingress.https", GB_KEY_BOOL, GB_FIELD(ingress.https), .initial = "false",
     .help = "URLs begin with https, because a proxy in front of the ingress ends TLS."},
    {"ingress.public_port", GB_KEY_NUMBER, GB_FIELD(ingress.public_port), .minimum = 1,
     .maximum = UINT16_MAX,
     .help = "The port in URLs. If unset, 443 with ingress.https, and otherwise that of "
             "ingress.listen."},
    {"ingress.max_connections", GB_KEY_NUMBER, GB_FIELD(ingress.max_connections), "1024",
     .minimum = 4, .maximum = 16384, .help = "Connections to the ingress at one time."},
};

static bool check_domain(gb_config *config, gb_error *err)
{
    char *domain = config->ingress.domain, name[GB_HOST_SIZE];
    size_t length = strlen(domain);
    if (length > DOMAIN_BYTES_MAX || gb_host_read(domain, length, name) != GB_HOST_NAME)
        return gb_config_fail(config, gb_config_line(config, "ingress.domain"), err,
                              "ingress.domain is \"%.80s\": write a name of up to %d characters, "
                              "with no wildcard or port, such as sandboxes.example.net",
                              domain, DOMAIN_BYTES_MAX);
    return gb_set_string(domain, length + 1, name);
}

static bool check(gb_config *config, gb_error *err)
{
    gb_ingress_config *ingress = &config->ingress;
    gb_listen_address address = {0};
    if (ingress->listen && (!gb_listen_address_parse(ingress->listen, &address) || address.path))
        return gb_config_fail(config, gb_config_line(config, "ingress.listen"), err,
                              "ingress.listen is \"%.80s\": write an address and a port, such as "
                              "127.0.0.1:7482 or [::]:7482",
                              ingress->listen);
    if (ingress->listen && !ingress->public_port)
        ingress->public_port = ingress->https ? HTTPS_PORT : ntohs(address.v4.sin_port);
    return check_domain(config, err);
}

const gb_section gb_ingress_section = {keys, GB_COUNT(keys), check};
