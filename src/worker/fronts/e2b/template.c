#include "worker/fronts/e2b/template.h"

#include "base/error.h"
#include "worker/egress/boundary.h"
#include "worker/runs/e2b.h"
#include "worker/runs/snapshots.h"

#include <string.h>

#define USUAL_IMAGE "e2b"

/* A snapshot of an E2B sandbox has the defaults that the sandbox had. */
static bool use_snapshot(gb_db *db, const gb_stored_snapshot *snapshot, json_t *run,
                         json_t *defaults, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX origin = {0};
    if (!gb_e2b_read(db, snapshot->tenant_id, GB_E2B_BY_RUN, snapshot->run_id, &origin, err) &&
        err->status != GB_NOT_FOUND)
        return false;
    json_object_update(defaults, json_object_get(origin.settings, "defaults"));
    json_object_set_new(run, "snapshot", json_string(snapshot->id));
    return true;
}

static bool use_image(gb_worker *worker, const char *name, json_t *run, gb_error *err)
{
    char digest[GB_IMAGE_DIGEST_SIZE];
    if (!gb_roster_resolve_image(worker->roster, name, digest, err))
        return false;
    json_object_set_new(run, "image", json_string(name));
    return true;
}

/* Without the image that is made for them, these get the tenant's usual one. */
static bool use_default(gb_worker *worker, const char *tenant_id, json_t *run, gb_error *err)
{
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(worker->boundary, tenant_id);
    return !gb_tenant_may_use_image(&tenant, USUAL_IMAGE) ||
           use_image(worker, USUAL_IMAGE, run, err) || err->status == GB_EXECUTION_REJECTED;
}

bool gb_e2b_template_resolve(gb_worker *worker, const gb_principal *principal, const char *name,
                             json_t *run, json_t *defaults, gb_error *err)
{
    gb_stored_snapshot snapshot;
    if (gb_snapshot_find(worker->db, principal->tenant_id, name, &snapshot, NULL, err))
        return use_snapshot(worker->db, &snapshot, run, defaults, err);
    if (err->status != GB_NOT_FOUND)
        return false;
    if (strcmp(name, "base") == 0 || strcmp(name, "code-interpreter-v1") == 0)
        return use_default(worker, principal->tenant_id, run, err);
    return use_image(worker, name, run, err) ||
           (err->status == GB_EXECUTION_REJECTED &&
            GB_FAIL(err, GB_NOT_FOUND,
                    "template '%s' not found: name a snapshot, or an image that `glovebox image "
                    "list` shows",
                    name));
}
