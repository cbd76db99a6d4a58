#include "worker/operations/templates/origin.h"

#include "base/error.h"
#include "worker/egress/boundary.h"
#include "worker/executors/roster.h"
#include "worker/runs/e2b.h"
#include "worker/runs/snapshots.h"

#include <string.h>

#define DEFAULT_IMAGE "e2b"

/* The snapshot's own limits are those of the build, which has more time for each command. */
static bool from_build(gb_worker *worker, const gb_principal *principal, gb_template *template,
                       bool files_only, json_t *run, json_t *settings, gb_error *err)
{
    if (!gb_template_find_build(worker->db, template, err))
        return false;
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(worker->boundary, principal->tenant_id);
    bool with_memory = *template->memory_snapshot && !files_only;
    json_object_update_new(
        run, json_pack("{s:s, s:o}", "snapshot",
                       with_memory ? template->memory_snapshot : template->snapshot, "limits",
                       gb_template_limits(&tenant.limits, template->limits)));
    json_object_update(settings, template->settings);
    return true;
}

/* A snapshot of an E2B sandbox has the settings that the sandbox had. */
static bool from_snapshot(gb_db *db, const gb_stored_snapshot *snapshot, json_t *run,
                          json_t *settings, gb_error *err)
{
    GB_AUTO_E2B_SANDBOX origin = {0};
    if (!gb_e2b_read(db, snapshot->tenant_id, GB_E2B_BY_RUN, snapshot->run_id, &origin, err) &&
        err->status != GB_NOT_FOUND)
        return false;
    json_object_update(settings, json_object_get(origin.settings, "defaults"));
    json_object_set_new(run, "snapshot", json_string(snapshot->id));
    return true;
}

static bool from_image(gb_roster *roster, const char *name, json_t *run, gb_error *err)
{
    char digest[GB_IMAGE_DIGEST_SIZE];
    if (!gb_roster_resolve_image(roster, name, digest, err))
        return false;
    json_object_set_new(run, "image", json_string(name));
    return true;
}

bool gb_template_choose_default(gb_worker *worker, const char *tenant_id, json_t *run,
                                gb_error *err)
{
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(worker->boundary, tenant_id);
    json_object_set_new(run, "image", json_string(tenant.image));
    return !gb_tenant_may_use_image(&tenant, DEFAULT_IMAGE) ||
           from_image(worker->roster, DEFAULT_IMAGE, run, err) ||
           err->status == GB_EXECUTION_REJECTED;
}

bool gb_template_resolve(gb_worker *worker, const gb_principal *principal, const char *reference,
                         bool files_only, json_t *run, json_t *settings, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    GB_AUTO_TEMPLATE template = {0};
    if (gb_template_find(worker->db, principal, reference, &template, err))
        return from_build(worker, principal, &template, files_only, run, settings, err);
    const char *name = template.named.name, *tag = template.named.tag;
    if (err->status != GB_NOT_FOUND || !*name || (*tag && strcmp(tag, GB_DEFAULT_TAG) != 0))
        return false;

    gb_stored_snapshot snapshot;
    if (gb_snapshot_find(worker->db, principal->tenant_id, name, &snapshot, NULL, err))
        return from_snapshot(worker->db, &snapshot, run, settings, err);
    if (err->status != GB_NOT_FOUND)
        return false;
    if (strcmp(name, "base") == 0 || strcmp(name, "code-interpreter-v1") == 0)
        return gb_template_choose_default(worker, principal->tenant_id, run, err);
    return from_image(worker->roster, name, run, err) ||
           (err->status == GB_EXECUTION_REJECTED &&
            GB_FAIL(err, GB_NOT_FOUND,
                    "template '%s' not found: build it, or name a snapshot or an image that "
                    "`glovebox image list` shows",
                    name));
}
