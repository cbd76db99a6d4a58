/* The writer: it adds the tenant, run and origin, which a tool is not allowed to choose. */
#include "artifacts/store/store.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"

struct gb_artifact_writer {
    gb_artifact_put *put;
    void *target;
    char tenant_id[GB_ID_SIZE], run_id[GB_ID_SIZE];
    gb_artifact_origin origin;
    /* Only for one that writes straight to a store. */
    gb_artifact_store *store;
    gb_artifact_writer_options options;
};

gb_artifact_writer *gb_artifact_writer_new(gb_artifact_put *put, void *target,
                                           const char *tenant_id, const char *run_id,
                                           gb_artifact_origin origin)
{
    gb_artifact_writer *writer = gb_alloc(sizeof *writer);
    *writer = (gb_artifact_writer){.put = put, .target = target, .origin = origin};
    GB_SET_STRING(writer->tenant_id, tenant_id);
    GB_SET_STRING(writer->run_id, run_id);
    return writer;
}

static bool put_and_record(void *target, const gb_artifact_source *source,
                           const gb_artifact_metadata *metadata, gb_artifact_ref *ref,
                           gb_error *err)
{
    const gb_artifact_writer *writer = target;
    gb_artifact_ref stored;
    if (!gb_artifact_store_put(writer->store, source, metadata, &stored, err))
        return false;
    gb_artifact_metadata measured = *metadata;
    measured.size_bytes = stored.size_bytes;
    measured.sha256 = stored.sha256;
    measured.media_type = stored.media_type;
    measured.created_at_ms = gb_wall_ms();
    if (writer->options.record &&
        !writer->options.record(writer->options.context, &stored, &measured, err)) {
        gb_error ignored;
        gb_artifact_store_delete(writer->store, writer->tenant_id, stored.artifact_id, &ignored);
        return false;
    }
    *ref = stored;
    return true;
}

bool gb_artifact_writer_open(gb_artifact_store *store, const gb_artifact_writer_options *options,
                             gb_artifact_writer **writer, gb_error *err)
{
    gb_artifact_writer_options current;
    if (!gb_read_sized(&current, sizeof current, options, err))
        return false;
    if (!gb_is_tenant(current.tenant_id) || !gb_is_id(current.run_id))
        return GB_FAIL(err, GB_BAD_REQUEST, "a writer needs a well-formed tenant_id and run_id");
    gb_artifact_writer *made = gb_artifact_writer_new(put_and_record, NULL, current.tenant_id,
                                                      current.run_id, current.origin);
    made->target = made;
    made->store = store;
    made->options = current;
    *writer = made;
    return true;
}

bool gb_artifact_writer_create(gb_artifact_writer *writer, const gb_artifact_source *source,
                               const char *filename, const char *media_type, gb_trust trust,
                               gb_artifact_ref *ref, gb_error *err)
{
    gb_artifact_source stream;
    if (!gb_read_sized(&stream, sizeof stream, source, err))
        return false;
    gb_artifact_metadata metadata =
        GB_INIT(gb_artifact_metadata, .tenant_id = writer->tenant_id, .run_id = writer->run_id,
                .origin = writer->origin, .filename = filename, .media_type = media_type,
                .size_bytes = stream.size_bytes, .sha256 = stream.sha256,
                .trust = gb_origin_is_export(writer->origin) ? trust : GB_TRUST_EXTERNAL_UNTRUSTED);
    return gb_artifact_metadata_check(&metadata, err) &&
           writer->put(writer->target, &stream, &metadata, ref, err);
}

void gb_artifact_writer_free(gb_artifact_writer *writer)
{
    free(writer);
}
