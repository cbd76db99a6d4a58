#include "builder/import.h"

#include "base/error.h"
#include "base/text.h"
#include "builder/furnish.h"
#include "builder/unpack.h"
#include "builder/variables.h"

#include <stdio.h>
#include <string.h>

#define DESCRIPTION_MAX 500

static bool check_options(const gb_import_options *options, gb_error *err)
{
    if (options->workspace_from && options->workspace_from[0] != '/')
        return GB_FAIL(
            err, GB_BAD_REQUEST,
            "--workspace-from takes a directory's absolute path in the image, like /app");
    const char *description = options->description ? options->description : "";
    return (strlen(description) <= DESCRIPTION_MAX && !strpbrk(description, "\r\n") &&
            gb_is_utf8(description, strlen(description))) ||
           GB_FAIL(err, GB_BAD_REQUEST, "--description takes one line of up to %d bytes of UTF-8",
                   DESCRIPTION_MAX);
}

static bool convert(const gb_scratch *scratch, const gb_source *source,
                    const gb_import_options *options, gb_manifest *manifest, gb_error *err)
{
    GB_AUTO_STRINGS variables = {0};
    fputs("[1/3] Fetching and unpacking\n", stderr);
    if (!gb_unpack(scratch, source, &variables, err))
        return false;
    fputs("[2/3] Preparing the root for a sandbox\n", stderr);
    if (!gb_furnish(options->workspace_from, err))
        return false;
    gb_vet_variables(&variables, &manifest->environment);
    manifest->holds = options->description ? gb_copy_string(options->description) : NULL;
    manifest->workspace = options->workspace_from ? gb_copy_string(options->workspace_from) : NULL;
    return true;
}

bool gb_image_import(const char *image_dir, const char *source, const char *name,
                     const gb_import_options *options, char digest[GB_IMAGE_DIGEST_SIZE],
                     gb_error *err)
{
    GB_CLEANUP(gb_source_release) gb_source found = {0};
    if (!gb_image_check_name(name, err) || !check_options(options, err) ||
        !gb_source_find(source, options->authfile, &found, err))
        return false;
    GB_CLEANUP(gb_scratch_release) gb_scratch scratch = GB_NO_SCRATCH;
    GB_CLEANUP(gb_manifest_release) gb_manifest manifest = {0};
    return (gb_scratch_enter(&scratch, image_dir, err) &&
            convert(&scratch, &found, options, &manifest, err) &&
            gb_scratch_install(&scratch, &manifest, name, digest, err)) ||
           GB_WRAP(err, "the image \"%s\" was not imported", name);
}
