#include "worker/calls/overflow.h"

#include "base/log.h"

#include <stdio.h>

static const gb_field ref_fields[] = {GB_ARTIFACT_REF_FIELDS, {0}};

const gb_field gb_overflow_fields[] = {
    {"stdout", GB_OBJECT, .nullable = true, .members = ref_fields},
    {"stderr", GB_OBJECT, .nullable = true, .members = ref_fields},
    {0},
};

bool gb_keep_output(gb_worker *worker, const gb_run *run, const char *filename,
                    const char *media_type, gb_artifact_span bytes, json_t **ref, gb_error *err)
{
    GB_AUTO(gb_artifact_writer) *writer =
        gb_artifacts_writer(worker->artifacts, run->tenant_id, run->id, GB_ORIGIN_TOOL_OUTPUT);
    gb_artifact_source source = gb_artifact_span_source(&bytes);
    gb_artifact_ref made;
    if (!gb_artifact_writer_create(writer, &source, filename, media_type,
                                   GB_TRUST_EXTERNAL_UNTRUSTED, &made, err)) {
        GB_LOG(GB_WARNING, "artifact.output_lost", GB_TEXT("tenant", run->tenant_id),
               GB_TEXT("run", run->id), GB_TEXT("message", err->message));
        return false;
    }
    *ref = gb_artifact_ref_json(&made);
    return true;
}

gb_overflow gb_keep_overflow(gb_worker *worker, const gb_run *run, const char *name,
                             const gb_output *output, size_t share)
{
    gb_overflow kept = {json_null(), ""};
    if (output->length <= share)
        return kept;
    GB_AUTO_FREE char *filename = gb_format("%s.txt", name);
    gb_error err;
    if (gb_keep_output(worker, run, filename, "text/plain",
                       (gb_artifact_span){output->data, output->length}, &kept.ref, &err))
        snprintf(kept.note, sizeof kept.note, GB_OVERFLOW_NOTE,
                 gb_member_text(kept.ref, "artifact_id"));
    else
        snprintf(kept.note, sizeof kept.note, GB_OVERFLOW_LOST "%s", gb_status_name(err.status));
    return kept;
}
