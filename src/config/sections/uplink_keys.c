#include "base/secret.h"
#include "config/key.h"

#include "config/text_file.h"

#include <string.h>

#define URL_KEY "egress.upstream_proxy.url"
#define CREDENTIAL_KEY "egress.upstream_proxy.credential_file"
#define SEND_KEY "egress.upstream_proxy.send"

const char *gb_uplink_warning(const gb_uplink_config *uplink)
{
    if (!uplink->proxy_url || uplink->upstream.send != GB_SEND_NAME)
        return NULL;
    return SEND_KEY " is name, so the proxy looks each name up again, and may get another address "
                    "than the one that Glovebox checked: have the proxy refuse private addresses";
}

bool gb_uplink_read_upstream(const gb_uplink_config *uplink, gb_upstream *upstream, gb_error *err)
{
    *upstream = uplink->upstream;
    if (!uplink->credential_file)
        return true;
    GB_AUTO_SECRET text = {0};
    return gb_read_text_file(CREDENTIAL_KEY, uplink->credential_file, GB_KIB, &text, err) &&
           gb_upstream_read_credential(text.data, upstream, err);
}

static bool check(gb_config *config, gb_error *err)
{
    gb_uplink_config *uplink = &config->uplink;
    size_t credential_line = gb_config_line(config, CREDENTIAL_KEY);
    if (!uplink->proxy_url)
        return (!uplink->credential_file && uplink->upstream.send == GB_SEND_ADDRESS) ||
               gb_config_fail(config, GB_MAX(credential_line, gb_config_line(config, SEND_KEY)),
                              err, "egress.upstream_proxy needs a url");
    if (uplink->credential_file && config->cluster.listen)
        return gb_config_fail(config, credential_line, err,
                              "an execution host holds no secret, so " CREDENTIAL_KEY
                              " does not go with cluster.listen: have the proxy admit this host "
                              "by its address");
    return gb_upstream_read_url(uplink->proxy_url, &uplink->upstream, err) ||
           gb_config_fail(config, gb_config_line(config, URL_KEY), err, "%s", err->message);
}

static const gb_key keys[] = {
    {URL_KEY, GB_KEY_TEXT, GB_FIELD(uplink.proxy_url),
     .help = "An HTTP proxy that all egress goes through, such as http://proxy.example.com:3128. "
             "It must accept CONNECT to each listed port."},
    {CREDENTIAL_KEY, GB_KEY_PATH, GB_FIELD(uplink.credential_file),
     .help = "A file that holds USER:PASSWORD for that proxy. A cluster's executors cannot have "
             "one."},
    {SEND_KEY, GB_KEY_CHOICE, GB_FIELD(uplink.upstream.send), "address",
     .choices = gb_upstream_send_names,
     .help = "Whether that proxy is asked for the address that Glovebox checked, or for the name, "
             "which it looks up again."},
    {"egress.ca_file", GB_KEY_PATH, GB_FIELD(uplink.ca_file),
     .help = "A PEM file of certificate authorities that egress trusts beside the system's."},
};

const gb_section gb_uplink_section = {keys, GB_COUNT(keys), check};
