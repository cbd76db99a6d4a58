/* The worker's reading of a cell's results. The input is all that an interpreter reports. */
#include "base/text.h"
#include "fuzz/support/target.h"
#include "worker/calls/report.h"

#include <string.h>

/* Every other one is lost, as when the store is full. */
static json_t *store(void *count, const char *filename, const char *media_type, const char *data,
                     size_t size)
{
    REQUIRE(is_one_line(filename) && !strchr(filename, '/') && is_one_line(media_type));
    REQUIRE(data && size);
    return ++*(size_t *)count % 2
               ? json_pack("{s:s, s:s, s:I, s:s}", "artifact_id", "a", "sha256", "0", "size_bytes",
                           (json_int_t)size, "media_type", media_type)
               : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t stored = 0;
    json_auto_t *read = gb_report_read((const char *)data, size, store, &stored);
    json_t *results = json_object_get(read, "results"), *error = json_object_get(read, "error");
    REQUIRE(json_array_size(results) <= GB_RESULTS_MAX);
    for (size_t i = 0; i < json_array_size(results); i++) {
        json_t *result = json_array_get(results, i);
        const char *png = gb_member_text(result, "png");
        GB_AUTO_BUFFER image = {0};
        REQUIRE(!png || (is_one_line(png) && gb_decode_base64(png, strlen(png), &image)));
        REQUIRE_OK(gb_schema_validate(NULL, gb_result_field.members, result, GB_INTERNAL, &err));
    }
    if (!json_is_null(error))
        REQUIRE_OK(gb_schema_validate(NULL, gb_cell_error_fields, error, GB_INTERNAL, &err));
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, read);
    REQUIRE(gb_is_utf8(text.data, text.length));
    return 0;
}
