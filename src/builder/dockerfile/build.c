#include "builder/dockerfile/build.h"

#include "base/error.h"
#include "base/text.h"
#include "builder/confine.h"
#include "builder/dockerfile/bases.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define LAYOUT "layout"

/* In Docker's format, because OCI's has no SHELL. */
#define BUILD                                                                                      \
    "exec buildah build --layers --format=docker --pull=never --identity-label=false "             \
    "--isolation=oci --network=none --http-proxy=false --iidfile=id --force-rm "                   \
    "--runtime=" GB_BUILD_TOOLS "/" GB_BUILD_RUNTIME " --file=" GB_BUILD_TOOLS "/Dockerfile "      \
    "--ignorefile=" GB_BUILD_TOOLS "/dockerignore \"$@\" " GB_BUILD_CONTEXT

#define EXPORT                                                                                     \
    "buildah push --quiet --disable-compression \"$(cat id)\" oci:" LAYOUT "\n"                    \
    "exec buildah inspect --type=image --format='{{range .OCIv1.RootFS.DiffIDs}}{{.}} {{end}}' "   \
    "\"$(cat id)\""

/* Removes from the cache the steps that ended after the time $1, the latest first. */
#define FORGET                                                                                     \
    "buildah images --all --no-trunc --noheading --format='{{.CreatedAtRaw.UnixMilli}} {{.ID}}' |" \
    " sort -rn | while read -r made id; do\n"                                                      \
    "  [ \"$made\" -lt \"$1\" ] || buildah rmi \"$id\" || :\n"                                     \
    "done >/dev/null 2>&1"

static void add_flags(const gb_dockerfile_options *options, gb_strings *flags)
{
    gb_strings_adopt(flags, gb_format("--runtime-flag=pids=%" PRIu64, options->limits.pids_max));
    for (size_t i = 0; i < options->arguments.count; i++)
        gb_strings_adopt(flags, gb_format("--build-arg=%s", options->arguments.items[i]));
    if (options->target)
        gb_strings_adopt(flags, gb_format("--target=%s", options->target));
    if (options->no_cache)
        gb_strings_add(flags, "--no-cache");
}

/* The image that a failure says buildah does not have, for free(), or NULL. */
static char *missing_image(const gb_error *err)
{
    static const char *const endings[] = {": image not known",
                                          ": no stage or image found with that name"};
    for (size_t i = 0; err->status == GB_BAD_REQUEST && i < GB_COUNT(endings); i++) {
        if (!gb_ends_with(err->message, endings[i]))
            continue;
        const char *end = err->message + strlen(err->message) - strlen(endings[i]), *start = end;
        while (start > err->message && !strchr(" =", start[-1]))
            start--;
        return gb_copy_bytes(start, (size_t)(end - start));
    }
    return NULL;
}

/* buildah may fetch nothing itself. It stops at an image that it lacks, and starts again from its
 * cache once it has been given that. */
static bool run_steps(gb_buildah *buildah, gb_bases *bases, gb_error *err)
{
    GB_AUTO_STRINGS flags = {0};
    add_flags(buildah->options, &flags);
    while (!gb_buildah_run(buildah,
                           (gb_buildah_call){BUILD, .arguments = gb_strings_vector(&flags)}, err)) {
        GB_AUTO_FREE char *reference = missing_image(err);
        if (!reference || !gb_bases_provide(bases, buildah, reference, err))
            return false;
    }
    return true;
}

static void add_to_message(gb_error *err, const char *more)
{
    GB_AUTO_FREE char *message = gb_format("%s; %s", err->message, more);
    gb_error_set(err, err->status, "%s", message);
}

/* `apt-get update` succeeds though it is refused, and the step after it fails. Kept in the cache,
 * its empty lists would fail the build again once the host was allowed. */
static bool explain_failure(gb_buildah *buildah, const char *dockerfile, gb_error *err)
{
    if (strstr(err->message, "\"/<<") ||
        (strstr(err->message, "Unknown instruction") && strstr(dockerfile, "<<")))
        add_to_message(err, "here-documents (<<EOF) need buildah 1.33 or later");
    else if (strstr(err->message, " only supports the --"))
        add_to_message(err, "this buildah may be too old for that flag");
    GB_AUTO_FREE char *refusals = gb_build_proxy_refusals(&buildah->proxy);
    if (!refusals)
        return false;
    add_to_message(err, refusals);
    GB_AUTO_FREE char *since = gb_format("%" PRId64, buildah->proxy.first_refusal_ms);
    gb_buildah_tidy(buildah, FORGET, (const char *[]){since, NULL});
    return false;
}

/* `base` gets the digest of the installed image that the layout's first layer stands in for. */
static bool export_layout(gb_buildah *buildah, const gb_bases *bases, const char **base,
                          gb_error *err)
{
    GB_AUTO_BUFFER layers = {0};
    struct stat status;
    if (!gb_buildah_run(buildah, (gb_buildah_call){EXPORT, .output = &layers}, err))
        return false;
    GB_AUTO_FREE char *first = gb_buffer_take(&layers);
    first[strcspn(first, " \n")] = '\0';
    *base = gb_bases_find(bases, first);
    return (rename(GB_CONFINED_WORK "/" LAYOUT, LAYOUT) == 0 && lstat(LAYOUT, &status) == 0 &&
            S_ISDIR(status.st_mode)) ||
           GB_FAIL(err, GB_INTERNAL, "buildah has written no image");
}

static bool make_layout(const gb_scratch *scratch, const gb_dockerfile_options *options,
                        const gb_build_inputs *inputs, gb_bases *bases, const char **base,
                        gb_error *err)
{
    GB_CLEANUP(gb_buildah_close) gb_buildah buildah = GB_NO_BUILDAH;
    if (!gb_buildah_open(&buildah, scratch, options, inputs, err) ||
        !gb_bases_guess(bases, &buildah, inputs->dockerfile, err))
        return false;
    if (!run_steps(&buildah, bases, err))
        return explain_failure(&buildah, inputs->dockerfile, err);
    GB_AUTO_FREE char *refusals = gb_build_proxy_refusals(&buildah.proxy);
    if (refusals)
        fprintf(stderr, "Every step succeeded, but %s%s.\n", refusals,
                buildah.proxy.unlisted.count ? " --no-cache" : "");
    return export_layout(&buildah, bases, base, err);
}

bool gb_dockerfile_build(const char *image_dir, const char *name,
                         const gb_dockerfile_options *options, char digest[GB_IMAGE_DIGEST_SIZE],
                         gb_error *err)
{
    GB_CLEANUP(gb_build_inputs_release) gb_build_inputs inputs = {0};
    if (!gb_image_check_name(name, err) ||
        !gb_build_inputs_read(options->context, options->file, options->import.authfile, &inputs,
                              err))
        return false;
    GB_CLEANUP(gb_scratch_release) gb_scratch scratch = GB_NO_SCRATCH;
    GB_CLEANUP(gb_bases_release) gb_bases bases = {0};
    GB_AUTO_FREE char *origin = gb_format("dockerfile:%s", inputs.context);
    gb_import_options import = options->import;
    import.authfile = NULL;
    import.origin = origin;
    if (!gb_scratch_enter(&scratch, image_dir, err) ||
        !make_layout(&scratch, options, &inputs, &bases, &import.base, err))
        return GB_WRAP(err, "the image \"%s\" was not built", name);
    GB_AUTO_FREE char *layout = gb_format("%s/" LAYOUT, scratch.path);
    return gb_image_import(image_dir, layout, name, &import, digest, err);
}
