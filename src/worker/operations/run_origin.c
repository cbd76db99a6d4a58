#include "worker/operations/run_origin.h"

#include "base/error.h"
#include "ports/values.h"
#include "worker/runs/snapshots.h"

#include <string.h>

static bool inherit(const gb_stored_snapshot *snapshot, const json_t *settings, gb_run *run,
                    gb_error *err)
{
    const char *image = gb_member_text(settings, "image");
    bool same_image = !image || strcmp(image, snapshot->image) == 0;
    const json_t *root = json_object_get(settings, "root");
    if (!same_image && (snapshot->root || snapshot->memory))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "the snapshot holds %s, and so needs its own image \"%s\": leave image out",
                       snapshot->root ? "changes to its image" : "running processes",
                       snapshot->image);
    if (root && json_is_true(root) != snapshot->root && (snapshot->root || snapshot->memory))
        return GB_FAIL(err, GB_BAD_REQUEST, "the snapshot is of a run %s root: leave root out",
                       snapshot->root ? "with" : "without");
    if (same_image) {
        GB_SET_STRING(run->image, snapshot->image);
        GB_SET_STRING(run->image_digest, snapshot->image_digest);
    }
    run->root |= snapshot->root;
    const json_t *asked = json_object_get(settings, "limits");
    for (const gb_limit_field *field = gb_limit_fields; field < gb_limit_fields + GB_LIMIT_COUNT;
         field++)
        if (!json_object_get(asked, field->name))
            gb_limit_set(&run->limits, field, gb_limit_get(&snapshot->limits, field));
    GB_SET_STRING(run->snapshot_id, snapshot->id);
    return true;
}

bool gb_run_choose_origin(gb_worker *worker, const json_t *settings, gb_run *run, gb_error *err)
{
    const char *keep = gb_member_text(settings, "keep");
    const char *named = gb_member_text(settings, "snapshot");
    while (keep && strcmp(gb_keep_names[run->keep], keep) != 0)
        run->keep++;
    if ((run->keep || named) && worker->config->sandbox.mechanism == GB_MECHANISM_FAKE)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the mechanism \"fake\" has no snapshots: leave keep and snapshot out");
    gb_stored_snapshot snapshot;
    return !named || (gb_snapshot_find(worker->db, run->tenant_id, named, &snapshot, NULL, err) &&
                      inherit(&snapshot, settings, run, err));
}
