#include "builder/unpack.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "builder/confine.h"
#include "builder/digests.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#if defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif

#define LAYOUT "layout"
#define TAGGED LAYOUT ":image"
#define LAYERS_MAX 500
#define COMPLAINT_MAX 1000
#define VARIABLES_MAX 1000

#define LOGIN                                                                                      \
    "the registry needs a login, or has no such image: run `skopeo login --authfile auth.json "    \
    "REGISTRY`, and pass --authfile auth.json"
#define FOREIGN "get or build one for linux/" ARCHITECTURE ", as this host runs no other"
#define SEVERAL                                                                                    \
    "it holds several images: name one, as in oci:DIR:TAG or docker-archive:FILE:NAME:TAG"

/* What to do about the words of skopeo. The first that matches counts. */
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

static bool copy_image(const gb_scratch *scratch, const gb_source *source, const char *destination,
                       gb_error *err)
{
    static const char *const transports[] = {
        [GB_SOURCE_REGISTRY] = "docker://",
        [GB_SOURCE_OCI_LAYOUT] = "oci:",
        [GB_SOURCE_OCI_ARCHIVE] = "oci-archive:",
        [GB_SOURCE_DOCKER_ARCHIVE] = "docker-archive:",
    };
    static const char *const start[] = {
        "skopeo",  "--tmpdir=.",          "copy",
        "--quiet", "--remove-signatures", "--dest-oci-accept-uncompressed-layers"};
    bool remote = source->kind == GB_SOURCE_REGISTRY;
    GB_AUTO_STRINGS argv = {0};
    for (size_t i = 0; i < GB_COUNT(start); i++)
        gb_strings_add(&argv, start[i]);
    if (remote && source->authfile)
        gb_strings_adopt(&argv, gb_format("--authfile=%s", source->authfile));
    if (remote && is_on_loopback(source->place))
        gb_strings_add(&argv, "--src-tls-verify=false");
    gb_strings_adopt(&argv, gb_format("%s%s%s%s", transports[source->kind],
                                      remote ? source->place : "source", source->tag ? ":" : "",
                                      source->tag ? source->tag : ""));
    gb_strings_add(&argv, destination);
    /* A layout on disk can name addresses to fetch its layers from. */
    return run_explained(scratch, gb_strings_vector(&argv), remote ? 0 : CLONE_NEWNET, err);
}

/* `which` is "--config", or "--raw" for the manifest. */
static bool inspect(const char *which, json_t **part, gb_error *err)
{
    const char *const argv[] = {"skopeo", "inspect", which, "--raw", ("oci:" TAGGED), NULL};
    GB_AUTO_BUFFER text = {0};
    return (gb_host_tool_run(&(gb_host_tool){.argv = argv, .output = &text}, err) &&
            gb_json_parse(text.data, text.length, part, err)) ||
           GB_WRAP(err, "its configuration is damaged");
}

static char *copy_setting(const json_t *config, const char *key)
{
    const char *value = gb_json_string(json_object_get(config, key));
    return value && *value ? gb_copy_string(value) : NULL;
}

static bool read_settings(gb_unpacked *parts, gb_error *err)
{
    json_auto_t *settings = NULL;
    if (!inspect("--config", &settings, err))
        return false;
    const char *system = gb_json_string(json_object_get(settings, "os"));
    const char *architecture = gb_json_string(json_object_get(settings, "architecture"));
    GB_AUTO_FREE char *platform =
        gb_format("%s/%s", system && *system ? system : "linux",
                  architecture && *architecture ? architecture : ARCHITECTURE);
    GB_AUTO_FREE char *shown = gb_printable(platform);
    if (strcmp(platform, "linux/" ARCHITECTURE) != 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "it is for %.60s: " FOREIGN, shown);
    const json_t *config = json_object_get(settings, "config");
    GB_AUTO_FREE char *workdir = copy_setting(config, "WorkingDir");
    parts->workdir = workdir ? gb_format("%s%s", *workdir == '/' ? "" : "/", workdir) : NULL;
    parts->user = copy_setting(config, "User");
    const json_t *list = json_object_get(config, "Env");
    if (json_array_size(list) > VARIABLES_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "its ENV has over %d variables", VARIABLES_MAX);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *entry = gb_json_string(json_array_get(list, i));
        if (entry)
            gb_strings_add(&parts->variables, entry);
    }
    return true;
}

static bool list_layers(gb_unpacked *parts, gb_error *err)
{
    json_auto_t *manifest = NULL;
    if (!inspect("--raw", &manifest, err))
        return false;
    const json_t *layers = json_object_get(manifest, "layers");
    if (json_array_size(layers) > LAYERS_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "it has over %d layers", LAYERS_MAX);
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *digest = gb_json_string(json_object_get(json_array_get(layers, i), "digest"));
        if (!digest || !gb_image_is_digest(digest))
            return GB_FAIL(err, GB_BAD_REQUEST, "its manifest names a layer by no SHA-256");
        gb_strings_adopt(&parts->layers,
                         gb_format(LAYOUT "/blobs/sha256/%s", strchr(digest, ':') + 1));
    }
    return true;
}

bool gb_fetch_source(const gb_scratch *scratch, const gb_source *source, int *input, gb_error *err)
{
    static const char *const pack[] = {"tar",
                                       "--create",
                                       "--format=pax",
                                       "--sparse",
                                       "--numeric-owner",
                                       "--one-file-system",
                                       ("--file=" GB_CONFINED_WORK "/source"),
                                       "--directory=source/",
                                       ".",
                                       NULL};
    /* Under this name, a colon in the path means nothing to skopeo. */
    if (source->kind != GB_SOURCE_REGISTRY && symlink(source->place, "source") != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path);
    if (source->kind == GB_SOURCE_ROOT_DIRECTORY)
        return gb_scratch_run(scratch, (gb_host_tool){.argv = pack}, err);
    if (source->kind == GB_SOURCE_REGISTRY || source->kind == GB_SOURCE_OCI_LAYOUT)
        return gb_check_digests(scratch, source->kind, err) &&
               copy_image(scratch, source, "oci:" GB_CONFINED_WORK "/" TAGGED, err);
    *input = open("source", O_RDONLY | O_CLOEXEC);
    return *input >= 0 || GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read %s", source->place);
}

/* Leaves a root filesystem as "source", and a container image as the layout. */
static bool open_archive(gb_source *source, gb_error *err)
{
    const gb_scratch *here = &GB_NO_SCRATCH;
    GB_AUTO_CLOSE int copy = open("source", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t copied;
    while ((copied = sendfile(copy, STDIN_FILENO, NULL, 1 << 30)) > 0)
        continue;
    if (copied < 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot copy %s", source->place);
    gb_close(&copy);
    if (!decompress(here, source->compressor, err))
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is damaged, or is not a tar archive",
                       source->place);
    if (source->kind == GB_SOURCE_ARCHIVE && !gb_source_identify(source, "source", err))
        return false;
    if (source->kind == GB_SOURCE_ROOT_ARCHIVE)
        return true;
    bool opened =
        gb_check_digests(here, source->kind, err) && copy_image(here, source, "oci:" TAGGED, err);
    unlink("source");
    return opened;
}

bool gb_unpack(gb_source *source, gb_unpacked *parts, gb_error *err)
{
    bool is_archive = source->kind != GB_SOURCE_REGISTRY && source->kind != GB_SOURCE_OCI_LAYOUT &&
                      source->kind != GB_SOURCE_ROOT_DIRECTORY;
    if (is_archive && !open_archive(source, err))
        return false;
    if (source->kind != GB_SOURCE_ROOT_ARCHIVE && source->kind != GB_SOURCE_ROOT_DIRECTORY)
        return read_settings(parts, err) && list_layers(parts, err);
    gb_strings_add(&parts->layers, "source");
    return true;
}

void gb_unpacked_release(gb_unpacked *parts)
{
    gb_strings_release(&parts->layers);
    gb_strings_release(&parts->variables);
    free(GB_TAKE(parts->user));
    free(GB_TAKE(parts->workdir));
}
