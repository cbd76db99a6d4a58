#include "execd/mechanisms/mechanism.h"

#include "base/error.h"

#include <inttypes.h>

bool gb_mechanism_choose(const gb_sandbox_config *config, const gb_mechanism **mechanism,
                         gb_error *err)
{
    static const gb_mechanism *const known[GB_MECHANISM_FAKE + 1] = {
        [GB_MECHANISM_GVISOR] = &gb_gvisor,
        [GB_MECHANISM_MICROVM] = &gb_microvm,
        [GB_MECHANISM_DOCKER] = &gb_docker,
    };
    *mechanism = known[config->mechanism];
    if (!*mechanism)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "this executor has no mechanism %s: set sandbox.mechanism to gvisor",
                       gb_mechanism_names[config->mechanism]);
    return !(*mechanism)->check || (*mechanism)->check(err);
}

bool gb_mechanism_check_limits(const gb_host *host, const gb_limits *limits, gb_error *err)
{
    uint64_t least = host->mechanism->least_memory_bytes;
    return limits->memory_bytes >= least ||
           GB_FAIL(err, GB_EXECUTION_REJECTED,
                   "a sandbox on %s needs memory_bytes of %" PRIu64 " MiB or more",
                   gb_mechanism_names[host->config->mechanism], least >> 20);
}
