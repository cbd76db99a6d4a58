#include "worker/fronts/bridge/writes.h"

#include "worker/common/schema.h"

#include <string.h>

static bool has_kind(const json_t *change, const char *kind)
{
    return change && strcmp(gb_member_text(change, "change"), kind) == 0;
}

void gb_writes_note(json_t *writes, const json_t *summary)
{
    const char *path = gb_member_text(summary, "path");
    bool created =
        gb_member_flag(summary, "created") || has_kind(json_object_get(writes, path), "CREATED");
    json_object_set_new(writes, path,
                        json_pack("{s:s, s:s, s:O, s:O}", "path", path, "change",
                                  created ? "CREATED" : "MODIFIED", "size_bytes",
                                  json_object_get(summary, "byte_count"), "sha256",
                                  json_object_get(summary, "checksum")));
}

/* False if there was no room. */
static bool merge(json_t *changes, size_t limit, json_t *write)
{
    const char *path = gb_member_text(write, "path");
    size_t i = 0;
    int order = 1;
    while (i < json_array_size(changes) &&
           (order = strcmp(path, gb_member_text(json_array_get(changes, i), "path"))) > 0)
        i++;
    if (order != 0)
        return json_array_size(changes) < limit && json_array_insert(changes, i, write) == 0;
    /* The sandbox changed the file afterwards, and tracking took it for one that was there. */
    json_t *later = json_array_get(changes, i);
    if (has_kind(write, "CREATED") && has_kind(later, "DELETED"))
        json_array_remove(changes, i);
    else if (has_kind(write, "CREATED"))
        json_object_set_new(later, "change", json_string("CREATED"));
    return true;
}

void gb_writes_report(json_t *writes, size_t limit, json_t *result)
{
    json_t *changes = json_object_get(result, "files_changed");
    for (void *at = json_object_iter(writes); at; at = json_object_iter_next(writes, at))
        if (!merge(changes, limit, json_object_iter_value(at)))
            json_object_set_new(result, "files_changed_truncated", json_true());
}
