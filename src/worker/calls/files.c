#include "worker/calls/files.h"

json_t *gb_file_summary(const char *path, const gb_file_info *info)
{
    return json_pack("{s:o, s:I, s:s}", "path", gb_json_name(path), "byte_count",
                     (json_int_t)info->size_bytes, "checksum", info->sha256);
}

gb_provenance gb_write_provenance(const gb_run_call *call, gb_provenance direct)
{
    return call->caller.script_call_id ? GB_PROVENANCE_SANDBOX_WRITTEN : direct;
}

void gb_label_trust(json_t *result, gb_provenance provenance)
{
    gb_trust trust = provenance == GB_PROVENANCE_TOOL_WRITTEN ? GB_TRUST_INTERNAL_TOOL
                                                              : GB_TRUST_EXTERNAL_UNTRUSTED;
    json_object_set_new(result, "trust", json_string(gb_trust_names[trust]));
}
