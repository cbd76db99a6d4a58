/* A layered image's index. Whatever is accepted fits, and reads back as it is written. */
#include "fuzz/support/target.h"
#include "images/index.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *text = gb_copy_bytes((const char *)data, size);
    gb_image_index index, again;
    gb_error err;
    if (!gb_image_index_parse(text, &index, &err))
        return 0;
    REQUIRE(index.count > 0 && index.count <= GB_INDEX_LAYERS_MAX);
    for (size_t i = 0; i < index.count; i++)
        REQUIRE(gb_image_is_digest(index.layers[i].digest));
    GB_AUTO_FREE char *written = gb_image_index_format(&index);
    REQUIRE(gb_image_index_parse(written, &again, &err));
    GB_AUTO_FREE char *rewritten = gb_image_index_format(&again);
    REQUIRE(strcmp(written, rewritten) == 0);
    return 0;
}
