#include "builder/unpack.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "builder/digests.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#if defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif

#define LAYOUT "layout:image"
#define COMPLAINT_MAX 1000
#define VARIABLES_MAX 1000

#define LOGIN                                                                                      \
    "the registry needs a login, or has no such image: run `skopeo login --authfile auth.json "    \
    "REGISTRY`, and pass --authfile auth.json"
#define FOREIGN "get or build one for linux/" ARCHITECTURE ", as this host runs no other"
#define SEVERAL                                                                                    \
    "it holds several images: name one, as in oci:DIR:TAG or docker-archive:FILE:NAME:TAG"

/* What to do about the words of skopeo and umoci. The first that matches counts. */
static const struct {
    const char *words, *advice;
} remedies[] = {
    {"no image found in", FOREIGN},
    {"unauthorized", LOGIN},
    {"authentication required", LOGIN},
    {"access to the resource is denied", LOGIN},
    {"manifest unknown", "the registry has no such image: check its name and tag"},
    {"x509", "the registry's certificate is not trusted: put its CA in /etc/containers/certs.d"},
    {"pinging container registry",
     "the registry does not answer: check its address, and https_proxy"},
    {"no descriptor found", "it holds no image with that tag"},
    {"more than one image", SEVERAL},
    {"expected 1 item", SEVERAL},
    {"did not match", GB_IMAGE_DAMAGED},
    {"does not match", GB_IMAGE_DAMAGED},
    {"mismatch", GB_IMAGE_DAMAGED},
    {"unexpected EOF", GB_IMAGE_DAMAGED},
    {"invalid checksum", GB_IMAGE_DAMAGED},
    {"zstd", "its zstd layers cannot be unpacked: save or push it again with gzip"},
};

static bool run_explained(const gb_scratch *scratch, const char *const *argv, int namespaces,
                          gb_error *err)
{
    GB_AUTO_BUFFER said = {0};
    gb_host_tool tool = {
        .argv = argv, .output = &said, .with_stderr = true, .namespaces = namespaces};
    if (gb_scratch_run(scratch, tool, err))
        return true;
    if (!said.length)
        return false;
    gb_buffer_truncate(&said, said.length - gb_ends_with(said.data, "\n"));
    gb_buffer_consume(&said, said.length - GB_MIN(said.length, COMPLAINT_MAX));
    GB_AUTO_FREE char *shown = gb_printable(said.data);
    fprintf(stderr, "%s: %s\n", argv[0], shown);
    for (size_t i = 0; i < GB_COUNT(remedies); i++)
        if (strcasestr(said.data, remedies[i].words))
            return GB_FAIL(err, GB_BAD_REQUEST, "%s", remedies[i].advice);
    return false;
}

/* skopeo reads few kinds of compressed archive, and takes some sound ones for truncated. */
static bool decompress(const gb_scratch *scratch, const char *program, gb_error *err)
{
    const char *const argv[] = {"sh", "-c", "\"$0\" -d <source >plain && mv -T plain source",
                                program, NULL};
    return !program || gb_scratch_run(scratch, (gb_host_tool){.argv = argv}, err);
}

/* As for Docker, a registry on this host needs no TLS. */
static bool is_on_loopback(const char *reference)
{
    GB_AUTO_FREE char *host = gb_copy_bytes(reference, strcspn(reference, ":/"));
    return strchr(reference, '/') &&
           (strcmp(host, "localhost") == 0 || strcmp(host, "127.0.0.1") == 0);
}

static bool fetch(const gb_scratch *scratch, const gb_source *source, gb_error *err)
{
    static const char *const transports[] = {
        [GB_SOURCE_REGISTRY] = "docker://",       [GB_SOURCE_OCI_LAYOUT] = "oci:",
        [GB_SOURCE_OCI_ARCHIVE] = "oci-archive:", [GB_SOURCE_DOCKER_ARCHIVE] = "docker-archive:",
        [GB_SOURCE_ROOT_ARCHIVE] = "tarball:",
    };
    /* Layers may be zstd, which umoci cannot read. */
    static const char *const start[] = {"skopeo",
                                        "--tmpdir=.",
                                        "copy",
                                        "--quiet",
                                        "--remove-signatures",
                                        "--dest-compress-format=gzip",
                                        "--dest-compress-level=1"};
    bool remote = source->kind == GB_SOURCE_REGISTRY;
    GB_AUTO_STRINGS argv = {0};
    for (size_t i = 0; i < GB_COUNT(start); i++)
        gb_strings_add(&argv, start[i]);
    if (source->authfile)
        gb_strings_adopt(&argv, gb_format("--authfile=%s", source->authfile));
    if (remote && is_on_loopback(source->place))
        gb_strings_add(&argv, "--src-tls-verify=false");
    gb_strings_adopt(&argv, gb_format("%s%s%s%s", transports[source->kind],
                                      remote ? source->place : "source", source->tag ? ":" : "",
                                      source->tag ? source->tag : ""));
    gb_strings_add(&argv, "oci:" LAYOUT);
    /* A layout on disk can name addresses to fetch its layers from. */
    return run_explained(scratch, gb_strings_vector(&argv), remote ? 0 : CLONE_NEWNET, err);
}

static bool read_settings(const gb_scratch *scratch, gb_strings *variables, gb_error *err)
{
    static const char *const argv[] = {"skopeo", "inspect",       "--config",
                                       "--raw",  ("oci:" LAYOUT), NULL};
    GB_AUTO_BUFFER text = {0};
    json_auto_t *settings = NULL;
    if (!gb_scratch_run(scratch, (gb_host_tool){.argv = argv, .output = &text}, err) ||
        !gb_json_parse(text.data, text.length, &settings, err))
        return GB_WRAP(err, "its configuration is damaged");
    const char *system = gb_json_string(json_object_get(settings, "os"));
    const char *architecture = gb_json_string(json_object_get(settings, "architecture"));
    GB_AUTO_FREE char *platform =
        gb_format("%s/%s", system && *system ? system : "linux",
                  architecture && *architecture ? architecture : ARCHITECTURE);
    GB_AUTO_FREE char *shown = gb_printable(platform);
    if (strcmp(platform, "linux/" ARCHITECTURE) != 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "it is for %.60s: " FOREIGN, shown);
    const json_t *list = json_object_get(json_object_get(settings, "config"), "Env");
    if (json_array_size(list) > VARIABLES_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "its ENV has over %d variables", VARIABLES_MAX);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *entry = gb_json_string(json_array_get(list, i));
        if (entry)
            gb_strings_add(variables, entry);
    }
    return true;
}

bool gb_unpack(const gb_scratch *scratch, const gb_source *source, gb_strings *variables,
               gb_error *err)
{
    static const char *const copy[] = {
        "cp", "--archive", "--one-file-system", "--no-target-directory", "source/", "root", NULL};
    static const char *const apply[] = {"umoci", "raw", "unpack", ("--image=" LAYOUT),
                                        "root",  NULL};
    /* Under this name, a colon in the path means nothing to skopeo. */
    if (source->kind != GB_SOURCE_REGISTRY && symlink(source->place, "source") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path);
    if (source->kind == GB_SOURCE_ROOT_DIRECTORY)
        return gb_scratch_run(scratch, (gb_host_tool){.argv = copy}, err);
    return decompress(scratch, source->compressor, err) &&
           gb_check_digests(scratch, source->kind, err) && fetch(scratch, source, err) &&
           read_settings(scratch, variables, err) &&
           run_explained(scratch, apply, CLONE_NEWNET, err);
}
