#include "worker/common/instance.h"

#include "base/error.h"

bool gb_instance_admits(const gb_instance *self, gb_error *err)
{
    if (self->stopping || self->draining)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the server is %s: try again later",
                       self->stopping ? "stopping" : "draining");
    return true;
}
