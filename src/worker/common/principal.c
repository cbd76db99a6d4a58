#include "worker/common/principal.h"

#include "base/error.h"

bool gb_principal_require(const gb_principal *principal, unsigned scopes, gb_error *err)
{
    if (!scopes || principal->scopes & scopes)
        return true;
    GB_AUTO_FREE char *names = gb_scopes_format(scopes, " or ");
    return GB_FAIL(err, GB_FORBIDDEN, "this needs a token with the scope %s", names);
}

const char *gb_principal_sees(const gb_principal *principal)
{
    return principal->scopes & GB_SCOPE_OPERATOR ? NULL : principal->tenant_id;
}
