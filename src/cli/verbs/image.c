/* glovebox image build | import | list | rm | prune */
#include "base/error.h"
#include "base/fd.h"
#include "builder/build.h"
#include "builder/confine.h"
#include "builder/dockerfile/cache.h"
#include "builder/import.h"
#include "builder/import_list.h"
#include "builder/store.h"
#include "cli/database.h"
#include "cli/dockerfile.h"
#include "cli/image_list.h"
#include "cli/verb.h"
#include "config/config.h"
#include "config/tenant.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

typedef struct image_options {
    const char *config;
    gb_strings with;
    const char *list;
    bool force;
    gb_import_options import;
    gb_dockerfile_flags dockerfile;
} image_options;

/* Leaves -1 if no image has ever been installed. */
static bool open_images(const gb_invocation *invocation, int *directory, gb_error *err)
{
    const image_options *options = invocation->options;
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_config_load(options->config, NULL, &config, err))
        return false;
    *directory = open(config->sandbox.image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *directory >= 0 || errno == ENOENT ||
           GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot open sandbox.image_dir %s",
                         config->sandbox.image_dir);
}

typedef bool image_maker(const gb_invocation *invocation, const gb_config *config, const char *name,
                         char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

/* The name is the last operand. */
static bool make(const gb_invocation *invocation, image_maker *maker, gb_error *err)
{
    const image_options *options = invocation->options;
    const char *name = invocation->operands[invocation->operand_count - 1];
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_config_load(options->config, NULL, &config, err))
        return false;
    char earlier[GB_IMAGE_DIGEST_SIZE], digest[GB_IMAGE_DIGEST_SIZE];
    GB_AUTO_CLOSE int directory = open(config->sandbox.image_dir, O_PATH | O_CLOEXEC);
    bool replaces = gb_image_resolve(directory, name, earlier, err);
    if (!maker(invocation, config, name, digest, err))
        return false;
    if (replaces && strcmp(earlier, digest) != 0)
        fprintf(stderr, "The earlier image stays until `glovebox image rm %s`.\n", earlier);
    printf("%s %s\n", name, digest);
    return true;
}

static bool from_packages(const gb_invocation *invocation, const gb_config *config,
                          const char *name, char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    const image_options *options = invocation->options;
    return gb_image_build(config->sandbox.image_dir, name, &options->with, digest, err);
}

static bool overlaps_confined_ids(uint64_t first, uint64_t count)
{
    return first <= GB_BUILD_PROXY_ID && GB_CONFINED_FIRST_ID < first + count;
}

/* Only here, so that a server whose images come from elsewhere may use those ids. */
static bool check_confined_ids(const gb_config *config, gb_error *err)
{
    const char *key = NULL;
    if (overlaps_confined_ids(config->service.worker_uid, 1) ||
        overlaps_confined_ids(config->service.worker_gid, 1))
        key = "worker_user";
    else if (overlaps_confined_ids(config->sandbox.first_host_id, GB_HOST_ID_COUNT))
        key = "sandbox.first_host_id";
    else if (gb_config_allows_root(config) &&
             overlaps_confined_ids(config->sandbox.first_root_host_id, GB_ROOT_HOST_ID_COUNT))
        key = "sandbox.first_root_host_id";
    return !key || GB_FAIL(err, GB_CONFIGURATION,
                           "imports and builds take the host ids %u to %u, and those of %s overlap "
                           "them: move it",
                           GB_CONFINED_FIRST_ID, GB_BUILD_PROXY_ID, key);
}

/* A microVM reads a flat image as a disk, which is faster than the host's stack of layers. */
static gb_import_options import_options_for(const gb_invocation *invocation,
                                            const gb_config *config)
{
    gb_import_options chosen = ((const image_options *)invocation->options)->import;
    chosen.flat |= config->sandbox.mechanism == GB_MECHANISM_MICROVM;
    return chosen;
}

static bool from_source(const gb_invocation *invocation, const gb_config *config, const char *name,
                        char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    gb_import_options chosen = import_options_for(invocation, config);
    return check_confined_ids(config, err) &&
           gb_image_import(config->sandbox.image_dir, invocation->operands[0], name, &chosen,
                           digest, err);
}

static bool from_dockerfile(const gb_invocation *invocation, const gb_config *config,
                            const char *name, char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    const image_options *options = invocation->options;
    gb_import_options chosen = import_options_for(invocation, config);
    return check_confined_ids(config, err) &&
           gb_build_from_dockerfile(config, invocation->operands[0], name, &options->dockerfile,
                                    &chosen, digest, err);
}

static bool build(gb_invocation *invocation, gb_error *err)
{
    const image_options *options = invocation->options;
    const gb_import_options *import = &options->import;
    if (invocation->operand_count == 2 && options->with.count)
        return GB_FAIL(err, GB_BAD_REQUEST, "--with does not go with a Dockerfile: add a RUN step");
    if (invocation->operand_count == 2)
        return make(invocation, from_dockerfile, err);
    if (gb_dockerfile_flags_given(&options->dockerfile) || import->workspace_from ||
        import->description || import->authfile || strcmp(invocation->operands[0], ".") == 0)
        return GB_FAIL(
            err, GB_BAD_REQUEST,
            "a Dockerfile needs its context and a name: `glovebox image build DIR NAME`");
    return make(invocation, from_packages, err);
}

static bool import(gb_invocation *invocation, gb_error *err)
{
    const image_options *options = invocation->options;
    if (invocation->operand_count != (options->list ? 0 : 2)) {
        fputs("glovebox: image import takes SOURCE and NAME, or --list FILE\n", stderr);
        invocation->exit_code = 2;
        return true;
    }
    if (!options->list)
        return make(invocation, from_source, err);
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_config_load(options->config, NULL, &config, err))
        return false;
    gb_import_options chosen = import_options_for(invocation, config);
    return check_confined_ids(config, err) &&
           gb_image_import_list(config->sandbox.image_dir, options->list, &chosen, err);
}

static bool list(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO_CLOSE int directory = -1;
    return open_images(invocation, &directory, err) && gb_image_print_list(directory, err);
}

static bool remove_one(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO_CLOSE int directory = -1;
    if (!open_images(invocation, &directory, err))
        return false;
    if (directory < 0)
        return GB_FAIL(err, GB_NOT_FOUND, "there is no image installed");
    const image_options *options = invocation->options;
    const char *image = invocation->operands[0];
    GB_AUTO(gb_config) *config = NULL;
    return (options->force || (gb_config_load(options->config, NULL, &config, err) &&
                               gb_check_no_snapshot_needs(config, directory, image, err))) &&
           gb_image_remove(directory, image, err);
}

static bool prune(gb_invocation *invocation, gb_error *err)
{
    const image_options *options = invocation->options;
    GB_AUTO(gb_config) *config = NULL;
    uint64_t freed;
    if (!gb_config_load(options->config, NULL, &config, err) ||
        !gb_build_cache_clear(config->sandbox.image_dir, &freed, err))
        return false;
    GB_AUTO_FREE char *size = gb_format_size(freed);
    printf("Emptied the layer cache of %s.\n", size);
    return true;
}

#define CONFIG_OPTION                                                                              \
    {                                                                                              \
        "config", GB_OPTION_TEXT, offsetof(image_options, config), "FILE",                         \
            .help = "the configuration that names the image directory"                             \
    }

// clang-format off
#define IMPORT_OPTIONS \
    {"workspace-from", GB_OPTION_TEXT, offsetof(image_options, import.workspace_from), "DIR", \
     .help = "a directory of the image to copy into each new workspace"}, \
    {"description", GB_OPTION_TEXT, offsetof(image_options, import.description), "TEXT", \
     .help = "a line on what the image holds"}, \
    {"authfile", GB_OPTION_TEXT, offsetof(image_options, import.authfile), "FILE", \
     .help = "a registry's login, as `skopeo login` or `docker login` saves it"}
// clang-format on

#define DOCKERFILE(member) offsetof(image_options, dockerfile.member)

static const gb_option import_options[] = {
    CONFIG_OPTION,
    IMPORT_OPTIONS,
    {"list", GB_OPTION_TEXT, offsetof(image_options, list), "FILE",
     .help = "import each line's SOURCE [NAME] that is not installed yet"},
    {"flat", GB_OPTION_FLAG, offsetof(image_options, import.flat),
     .help = "make one file, all root's, in place of shared layers"},
};

/* Only `build` takes more than the first. */
static const gb_option options[] = {
    CONFIG_OPTION,
    {"with", GB_OPTION_STRINGS, offsetof(image_options, with), "PKG,...",
     .help = "Debian packages to add, without a Dockerfile"},
    {"file", GB_OPTION_TEXT, DOCKERFILE(file), "FILE",
     .help = "the Dockerfile, if it is not DIR/Dockerfile", .letter = 'f'},
    {"build-arg", GB_OPTION_STRINGS, DOCKERFILE(build_arguments), "NAME=VALUE",
     .help = "set one of its ARGs"},
    {"target", GB_OPTION_TEXT, DOCKERFILE(target), "STAGE", .help = "stop at this stage"},
    {"allow", GB_OPTION_STRINGS, DOCKERFILE(allow), "HOST[:PORT]",
     .help = "a host that it may reach, beside the package list"},
    {"no-cache", GB_OPTION_FLAG, DOCKERFILE(no_cache), .help = "run every step again"},
    {"memory", GB_OPTION_TEXT, DOCKERFILE(memory), "SIZE", .help = "the build's memory (4GiB)"},
    {"pids", GB_OPTION_TEXT, DOCKERFILE(pids), "N", .help = "the processes of a step (1024)"},
    {"timeout", GB_OPTION_TEXT, DOCKERFILE(timeout), "SECONDS", .help = "the build's time (3600)"},
    IMPORT_OPTIONS,
};

static const gb_option remove_options[] = {
    CONFIG_OPTION,
    {"force", GB_OPTION_FLAG, offsetof(image_options, force),
     .help = "remove it even if snapshots need it"},
};

static const gb_action actions[] = {
    {"build", "[DIR] NAME", "Build an image from Debian packages, or from the Dockerfile in DIR",
     options, GB_COUNT(options), sizeof(image_options), 1, 2, .run = build},
    {"import", "[SOURCE NAME]",
     "Import from a registry, an OCI layout, `docker save` or a root filesystem", import_options,
     GB_COUNT(import_options), sizeof(image_options), 0, 2, .run = import},
    {"list", NULL, "List the installed images", options, 1, sizeof(image_options), .run = list},
    {"rm", "NAME|DIGEST", "Remove an image that no sandbox or snapshot needs", remove_options,
     GB_COUNT(remove_options), sizeof(image_options), 1, 1, .run = remove_one},
    {"prune", NULL, "Empty the layer cache of Dockerfile builds", options, 1, sizeof(image_options),
     .run = prune},
};

const gb_verb gb_verb_image = {actions, GB_COUNT(actions)};
