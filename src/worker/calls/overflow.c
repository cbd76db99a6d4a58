#include "worker/calls/overflow.h"

#include "base/log.h"
#include "worker/common/artifacts.h"

#include <stdio.h>

static const gb_field ref_fields[] = {GB_ARTIFACT_REF_FIELDS, {0}};

const gb_field gb_overflow_fields[] = {
    {"stdout", GB_OBJECT, .nullable = true, .members = ref_fields},
    {"stderr", GB_OBJECT, .nullable = true, .members = ref_fields},
    {0},
};

gb_overflow gb_keep_overflow(gb_worker *worker, const gb_run *run, const char *name,
                             const gb_output *output, size_t share)
{
    gb_overflow kept = {json_null(), ""};
    if (output->length <= share)
        return kept;
    GB_AUTO(gb_artifact_writer) *writer =
        gb_artifacts_writer(worker->artifacts, run->tenant_id, run->id, GB_ORIGIN_TOOL_OUTPUT);
    GB_AUTO_FREE char *filename = gb_format("%s.txt", name);
    gb_artifact_span span = {output->data, output->length};
    gb_artifact_source source = gb_artifact_span_source(&span);
    gb_artifact_ref ref;
    gb_error err;
    if (gb_artifact_writer_create(writer, &source, filename, "text/plain",
                                  GB_TRUST_EXTERNAL_UNTRUSTED, &ref, &err)) {
        kept.ref = gb_artifact_ref_json(&ref);
        snprintf(kept.note, sizeof kept.note, GB_OVERFLOW_NOTE, ref.artifact_id);
    } else {
        GB_LOG(GB_WARNING, "artifact.output_lost", GB_TEXT("tenant", run->tenant_id),
               GB_TEXT("run", run->id), GB_TEXT("message", err.message));
        snprintf(kept.note, sizeof kept.note, GB_OVERFLOW_LOST "%s", gb_status_name(err.status));
    }
    return kept;
}
