#include "base/text.h"
#include "config/key.h"

#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static const gb_key keys[] = {
    {"cluster.listen", GB_KEY_TEXT, GB_FIELD(cluster.listen),
     .help = "Where glovebox-door takes workers' connections, such as 192.0.2.10:7481."},
    {"cluster.ca_file", GB_KEY_PATH, GB_FIELD(cluster.ca_file),
     .help = "The authority that signed the certificates of the cluster."},
    {"cluster.cert_file", GB_KEY_PATH, GB_FIELD(cluster.cert_file),
     .help = "This host's certificate."},
    {"cluster.key_file", GB_KEY_PATH, GB_FIELD(cluster.key_file),
     .help = "That certificate's private key."},
    {"cluster.executors", GB_KEY_STRINGS, GB_FIELD(cluster.executors),
     .help = "The doors of other hosts' executors, each as HOST:PORT."},
    {"cluster.nomad.address", GB_KEY_TEXT, GB_FIELD(cluster.nomad.address),
     .help = "A Nomad agent that lists the executors, such as https://nomad.example.com:4646."},
    {"cluster.nomad.service", GB_KEY_TEXT, GB_FIELD(cluster.nomad.service),
     .initial = "glovebox-executor", .help = "The executors' service in Nomad."},
    {"cluster.nomad.namespace", GB_KEY_TEXT, GB_FIELD(cluster.nomad.namespace),
     .initial = "default", .help = "That service's namespace."},
    {"cluster.nomad.token_file", GB_KEY_PATH, GB_FIELD(cluster.nomad.token_file),
     .help = "A file that holds a Nomad token that can read the service."},
    {"cluster.nomad.ca_file", GB_KEY_PATH, GB_FIELD(cluster.nomad.ca_file),
     .help = "Authorities to trust for Nomad, in place of the system's."},
    {"cluster.worker_timeout_seconds", GB_KEY_NUMBER, GB_FIELD(cluster.worker_timeout_seconds),
     "30", .minimum = 2, .maximum = 3600,
     .help = "A worker that has been silent this long counts as dead."},
    {"cluster.executor_timeout_seconds", GB_KEY_NUMBER, GB_FIELD(cluster.executor_timeout_seconds),
     "15", .minimum = 2, .maximum = 3600,
     .help = "An executor that has been silent this long counts as lost."},
};

bool gb_is_executor_address(const char *text)
{
    gb_listen_address address;
    if (strlen(text) >= GB_EXECUTOR_ADDRESS_SIZE)
        return false;
    if (*text == '[')
        return gb_listen_address_parse(text, &address);
    size_t host = strspn(text, NAME_CHARACTERS);
    GB_AUTO_FREE char *with_known_host = gb_format("localhost%s", text + host);
    return host && gb_listen_address_parse(with_known_host, &address);
}

static bool check_addresses(const gb_config *config, gb_error *err)
{
    const gb_cluster_config *cluster = &config->cluster;
    gb_listen_address address;
    if (cluster->listen && (!gb_listen_address_parse(cluster->listen, &address) || address.path))
        return gb_config_fail(config, gb_config_line(config, "cluster.listen"), err,
                              "cluster.listen is \"%.80s\": write an address and a port, such as "
                              "192.0.2.10:7481 or [::]:7481",
                              cluster->listen);
    for (size_t i = 0; i < cluster->executors.count; i++)
        if (!gb_is_executor_address(cluster->executors.items[i]))
            return gb_config_fail(config, gb_config_line(config, "cluster.executors"), err,
                                  "cluster.executors holds \"%.80s\": write a host and a port, "
                                  "such as node1.example.com:7481",
                                  cluster->executors.items[i]);
    const char *nomad = cluster->nomad.address;
    return !nomad || gb_starts_with(nomad, "https://") || gb_starts_with(nomad, "http://") ||
           gb_starts_with(nomad, "unix:/") ||
           gb_config_fail(config, gb_config_line(config, "cluster.nomad.address"), err,
                          "cluster.nomad.address must look like https://nomad.example.com:4646 or "
                          "unix:/PATH");
}

/* What one worker kept on its own disk, the others could not see. */
static bool check_shared_stores(const gb_config *config, size_t line, gb_error *err)
{
    if (!config->storage.database_url_file || config->storage.store != GB_STORE_S3)
        return gb_config_fail(config, line, err,
                              "workers of a cluster share their state: set database.url_file to "
                              "name a PostgreSQL, and artifacts.store to s3");
    return config->sandbox.mechanism != GB_MECHANISM_FAKE ||
           gb_config_fail(config, line, err, "the fake mechanism has no executors to reach");
}

static bool check(gb_config *config, gb_error *err)
{
    gb_cluster_config *cluster = &config->cluster;
    cluster->has_executors = cluster->executors.count || cluster->nomad.address;
    const char *cause = cluster->nomad.address   ? "cluster.nomad.address"
                        : cluster->has_executors ? "cluster.executors"
                                                 : "cluster.listen";
    size_t line = gb_config_line(config, cause);
    if ((cluster->has_executors || cluster->listen) &&
        !(cluster->ca_file && cluster->cert_file && cluster->key_file))
        return gb_config_fail(config, line, err,
                              "%s needs cluster.ca_file, cert_file and key_file: \"glovebox "
                              "cluster keys\" makes them",
                              cause);
    return check_addresses(config, err) &&
           (!cluster->has_executors || check_shared_stores(config, line, err));
}

const gb_section gb_cluster_section = {keys, GB_COUNT(keys), check};
