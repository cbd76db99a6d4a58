#include "base/error.h"
#include "base/text.h"
#include "worker/calls/tool.h"
#include "worker/common/artifacts.h"

#include <inttypes.h>

#define LOOKAHEAD 3 /* enough to see where a character ends */

static const gb_field argument_fields[] = {
    GB_ARTIFACT_ID_FIELD,
    {"offset", GB_INTEGER, .about = "In bytes, from 0.", .optional = true},
    {"length", GB_INTEGER, .about = "In bytes.", .optional = true, .minimum = 1},
    {0},
};

static const gb_field result_fields[] = {
    GB_ARTIFACT_REF_FIELDS,
    {"content", .type = GB_STRING},
    {"offset", .type = GB_INTEGER},
    {"next_offset", GB_INTEGER, .about = "Where to read on; null at the end.", .nullable = true},
    GB_TRUST_FIELD,
    {0},
};

static bool read_slice(gb_artifacts *artifacts, const gb_artifact *artifact, uint64_t offset,
                       size_t size, char *slice, gb_error *err)
{
    GB_AUTO(gb_artifact_reader) *reader = NULL;
    if (!gb_artifacts_read(artifacts, artifact, offset, size, &reader, err))
        return false;
    for (size_t done = 0, got = 0; done < size; done += got)
        if (!gb_artifact_reader_read(reader, slice + done, size - done, &got, err))
            return false;
    return true;
}

static bool run(gb_run_call *call, const json_t *arguments, json_t **result, gb_error *err)
{
    gb_artifact artifact;
    if (!gb_artifacts_find(call->worker->artifacts, call->run.tenant_id,
                           gb_member_text(arguments, "artifact_id"), &artifact, err))
        return false;
    uint64_t total = artifact.ref.size_bytes, offset = gb_member_number(arguments, "offset", 0);
    if (offset > total)
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "offset is past the end: the artifact has %" PRIu64 " bytes", total);
    if (!gb_run_call_take_read_slot(call, err))
        return false;
    size_t budget = call->worker->config->worker.output_bytes;
    size_t length = GB_MIN(gb_member_number(arguments, "length", budget), budget);
    size_t size = GB_MIN(length + LOOKAHEAD, total - offset);
    GB_AUTO_FREE char *slice = gb_alloc(size + 1);
    if (!read_slice(call->worker->artifacts, &artifact, offset, size, slice, err))
        return false;
    size_t shown = size > length ? gb_utf8_floor(slice, size, length) : size;
    if (shown == 0) /* a length too short for one character still moves on */
        shown = GB_MIN(length, size);
    uint64_t next = offset + shown;
    *result = gb_artifact_ref_json(&artifact.ref);
    json_object_update_new(*result,
                           json_pack("{s:o, s:I, s:o, s:s}", "content", gb_json_text(slice, shown),
                                     "offset", (json_int_t)offset, "next_offset",
                                     next < total ? json_integer((json_int_t)next) : json_null(),
                                     "trust", gb_trust_names[artifact.trust]));
    return true;
}

const gb_tool gb_tool_artifact_read = {
    .name = "artifact.read",
    .description =
        "Reads a slice of an artifact as text, such as output that was left out of a result. "
        "Read on from next_offset.",
    .scope = GB_SCOPE_ARTIFACT_READ,
    .side_effect = "ARTIFACT_READ",
    .risk = "LOW",
    .idempotency = "READ_ONLY",
    .arguments = argument_fields,
    .result = result_fields,
    .run = run,
};
