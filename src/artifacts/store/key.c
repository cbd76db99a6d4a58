/* The storage key. This file sees no metadata, so nothing that a caller names can reach a path. */
#include "base/id.h"

#include <glovebox/artifact.h>
#include <stdio.h>
#include <string.h>

static bool is_uuid(const char *text)
{
    static const char shape[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    if (!text || strlen(text) != sizeof shape - 1)
        return false;
    for (size_t i = 0; shape[i]; i++)
        if (!strchr(shape[i] == 'x' ? "0123456789abcdef" : "-", text[i]))
            return false;
    return true;
}

gb_storage_key gb_artifact_key(const char *tenant_id, const char *artifact_id)
{
    gb_storage_key key = {""};
    if (gb_is_tenant(tenant_id) && is_uuid(artifact_id))
        snprintf(key.text, sizeof key.text, "%s/%.2s/%s", tenant_id, artifact_id, artifact_id);
    return key;
}
