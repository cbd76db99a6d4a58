#include "execd/mechanisms/mechanism.h"

#include "base/error.h"

bool gb_mechanism_choose(const gb_sandbox_config *config, const gb_mechanism **mechanism,
                         gb_error *err)
{
    if (config->mechanism != GB_MECHANISM_GVISOR)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "this executor has no mechanism %s: set sandbox.mechanism to gvisor",
                       gb_mechanism_names[config->mechanism]);
    *mechanism = &gb_gvisor;
    return gb_gvisor.check(err);
}
