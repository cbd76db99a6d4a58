#include "worker/reload.h"

#include "base/log.h"
#include "config/root_files.h"

static void log_failure(const char *part, const gb_error *err)
{
    GB_LOG(GB_ERROR, "config.not_reloaded", GB_TEXT("part", part),
           GB_TEXT("message", err->message));
}

/* The parts fail apart, so that one bad secret cannot keep a host on the lists. */
void gb_worker_reload(const gb_daemon *daemon, int from_root, gb_boundary *boundary,
                      gb_certificates *certificates)
{
    const gb_config *config;
    gb_error err;
    gb_root_files_receive(from_root);
    if (!gb_boundary_reload(boundary, gb_daemon_take_config_file(daemon),
                            gb_strings_vector(&daemon->overrides), &config, &err)) {
        log_failure(NULL, &err);
        return;
    }
    if (!gb_vault_reload(boundary->vault, &config->egress.credentials, &err))
        log_failure("credentials", &err);
    if (!gb_uplink_load(boundary->uplink, &config->uplink, &err))
        log_failure("uplink", &err);
    if (certificates->newest && config->worker.key_file &&
        !gb_certificates_load(certificates, &config->worker, &err))
        log_failure("tls", &err);
    GB_LOG(GB_INFO, "config.reloaded",
           GB_TEXT("message", "egress, policy, tenants, credentials and the API's certificate are "
                              "new; all other keys need a restart"));
}
