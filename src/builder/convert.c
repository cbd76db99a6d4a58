#include "builder/convert.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/changes.h"
#include "builder/furnish.h"
#include "builder/layer.h"
#include "builder/tree.h"
#include "builder/unpack.h"
#include "builder/variables.h"
#include "images/index.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static bool run(const char *const *argv, gb_error *err)
{
    return gb_host_tool_run(&(gb_host_tool){.argv = argv}, err);
}

static bool start_tree(const gb_conversion *job, gb_changes *changes, gb_error *err)
{
    static const char *const copy[] = {
        "cp", "--archive", "--no-target-directory", GB_CONVERT_BASE, "root", NULL};
    if (!job->has_base)
        return mkdir("root", 0755) == 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make its root");
    return run(copy, err) &&
           (job->flat || !job->base_layers || gb_changes_write(changes, NULL, err));
}

/* Past the limit, the upper layers become one, since the lower ones are those that images share. */
static bool apply_layers(const gb_conversion *job, const gb_strings *layers, gb_changes *changes,
                         gb_error *err)
{
    size_t written = 0;
    for (size_t i = 0; i < layers->count; i++) {
        if ((i > 0 || !job->has_base) && !gb_layer_apply(layers->items[i], i > 0, err))
            return false;
        bool is_last = i + 1 == layers->count;
        if (job->flat || (!is_last && job->base_layers + written + 1 >= GB_IMAGE_LAYERS_MAX))
            continue;
        GB_AUTO_FREE char *file = gb_format(GB_CONVERTED_LAYER, written);
        if (!gb_changes_write(changes, file, err))
            return false;
        written += access(file, F_OK) == 0;
    }
    return true;
}

static char *copy_if_set(const char *text)
{
    return text ? gb_copy_string(text) : NULL;
}

static bool add_own_files(const gb_conversion *job, const gb_unpacked *parts, gb_error *err)
{
    GB_CLEANUP(gb_manifest_release)
    gb_manifest manifest = {.holds = copy_if_set(job->description),
                            .workspace = copy_if_set(job->workspace_from),
                            .user = copy_if_set(parts->user),
                            .workdir = copy_if_set(parts->workdir)};
    if (!gb_furnish(job->workspace_from, parts->workdir, err))
        return false;
    gb_vet_variables(&parts->variables, &manifest.environment);
    return gb_scratch_add_manifest(&manifest, err);
}

bool gb_convert(void *context, gb_error *err)
{
    static const char *const flatten[] = {GB_MKFS_EROFS, "--all-root", GB_CONVERTED_FLAT, "root",
                                          NULL};
    gb_conversion *job = context;
    if (!job->flat && !gb_changes_possible()) {
        fputs("The image will be flat: the image directory's filesystem cannot hold layers.\n",
              stderr);
        job->flat = true;
    }
    GB_CLEANUP(gb_unpacked_release) gb_unpacked parts = {0};
    GB_CLEANUP(gb_changes_release) gb_changes changes = gb_changes_begin();
    if (!gb_unpack(job->source, &parts, err))
        return false;
    fputs("[2/3] Unpacking its layers\n", stderr);
    if (!start_tree(job, &changes, err) || !apply_layers(job, &parts.layers, &changes, err))
        return false;
    fputs("[3/3] Preparing the root for a sandbox\n", stderr);
    if (!add_own_files(job, &parts, err))
        return false;
    if (job->flat)
        return gb_furnish_plain(err) && run(flatten, err);
    return gb_changes_write(&changes, GB_CONVERTED_OWN, err) && gb_furnish_plain(err) &&
           gb_changes_write(&changes, GB_CONVERTED_PLAIN, err);
}
