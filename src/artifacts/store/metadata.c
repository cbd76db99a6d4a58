/* Origins, and the rules for metadata. */
#include "artifacts/store/store.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"

#include <string.h>

const char *const gb_artifact_origin_names[] = {
    [GB_ORIGIN_SANDBOX_EXPORT] = "SANDBOX_EXPORT",
    [GB_ORIGIN_TOOL_OUTPUT] = "TOOL_OUTPUT",
    [GB_ORIGIN_MODEL_OUTPUT] = "MODEL_OUTPUT",
    [GB_ORIGIN_UPLOAD] = "UPLOAD",
    [GB_ORIGIN_TRAJECTORY_EXPORT] = "TRAJECTORY_EXPORT",
    [GB_ORIGIN_KNOWLEDGE_SOURCE] = "KNOWLEDGE_SOURCE",
    NULL,
};

const char *gb_artifact_origin_name(gb_artifact_origin origin)
{
    return (size_t)origin < GB_COUNT(gb_artifact_origin_names) ? gb_artifact_origin_names[origin]
                                                               : NULL;
}

gb_artifact_origin gb_artifact_origin_named(const char *name)
{
    for (size_t i = 0; gb_artifact_origin_names[i]; i++)
        if (strcmp(gb_artifact_origin_names[i], name) == 0)
            return (gb_artifact_origin)i;
    return GB_ORIGIN_UPLOAD;
}

bool gb_origin_is_export(gb_artifact_origin origin)
{
    return origin == GB_ORIGIN_SANDBOX_EXPORT || origin == GB_ORIGIN_MODEL_OUTPUT;
}

static bool check_text(const char *name, const char *text, size_t capacity, gb_error *err)
{
    size_t length = text ? strlen(text) : 0;
    return (length > 0 && length < capacity && gb_is_utf8(text, length)) ||
           GB_FAIL(err, GB_BAD_REQUEST, "%s must be 1 to %zu bytes of UTF-8", name, capacity - 1);
}

bool gb_artifact_metadata_check(const gb_artifact_metadata *metadata, gb_error *err)
{
    if (!gb_is_tenant(metadata->tenant_id))
        return GB_FAIL(err, GB_BAD_REQUEST, "tenant_id must match [a-z0-9][a-z0-9_-]{0,62}");
    if (metadata->run_id && !gb_is_id(metadata->run_id))
        return GB_FAIL(err, GB_BAD_REQUEST, "run_id must match [A-Za-z0-9_-]{1,63}");
    if (!gb_artifact_origin_name(metadata->origin) ||
        (unsigned)metadata->trust > GB_TRUST_INTERNAL_TOOL)
        return GB_FAIL(err, GB_BAD_REQUEST, "the origin or the trust is out of range");
    if (metadata->sha256 && !gb_is_sha256(metadata->sha256))
        return GB_FAIL(err, GB_BAD_REQUEST, "sha256 must be 64 lower-case hex digits");
    return check_text("filename", metadata->filename, GB_FILENAME_SIZE, err) &&
           (!metadata->media_type ||
            check_text("media_type", metadata->media_type, GB_MEDIA_TYPE_SIZE, err));
}
