#include "execd/mechanisms/mechanism.h"

#include "base/error.h"

bool gb_mechanism_choose(const gb_sandbox_config *config, const gb_mechanism **mechanism,
                         gb_error *err)
{
    static const gb_mechanism *const known[GB_MECHANISM_FAKE + 1] = {
        [GB_MECHANISM_GVISOR] = &gb_gvisor,
        [GB_MECHANISM_DOCKER] = &gb_docker,
    };
    *mechanism = known[config->mechanism];
    if (!*mechanism)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "this executor has no mechanism %s: set sandbox.mechanism to gvisor",
                       gb_mechanism_names[config->mechanism]);
    return (*mechanism)->check(err);
}
